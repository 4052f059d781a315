"""Sources of NumPy arrays: stacked, named for their splits, or one file a sample."""
