"""Folders as a source: what their names say, and the masks, captions and tables in them."""
