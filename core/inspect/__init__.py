"""Tells what is in TFRecord files, whoever wrote them."""
