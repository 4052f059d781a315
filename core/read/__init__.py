"""Reads datasets back, for training."""
