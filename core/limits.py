"""Sizes past which input is refused, before the memory for it is taken."""

MAX_PIXELS = 2**28
MAX_FILE_BYTES = 2**30
# Protocol buffers stop at 2 GiB.
MAX_RECORD_BYTES = 2**31 - 1
MAX_CELL_CHARACTERS = 2**20
# Splits number the rows in 32 bits, as Arrow does a column's distinct values.
MAX_ROWS = 2**31 - 1
# A JSON document or an unpacked workbook is parsed at once, into several times its size.
MAX_DOCUMENT_BYTES = 500_000_000
# Empty ones count, up to the furthest that holds something.
MAX_SHEET_CELLS = 30_000_000
