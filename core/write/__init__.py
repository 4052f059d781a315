"""Plans, writes and joins the files that hold the records."""
