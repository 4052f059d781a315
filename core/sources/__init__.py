"""Reads tables, folders and arrays into one table of rows. `loading` is the way in."""
