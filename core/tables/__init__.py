"""Reads CSV, lists, JSON Lines and Parquet into named columns, and joins them."""
