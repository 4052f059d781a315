"""What keeps the columns of a manifest's rows apart from its own, and from each other."""

from typing import Literal

# Before the name of a source's column.
COLUMN = "column:"
# The same, for the cells that a user's function is given, whether or not they are stored.
CELL = "cell:"
# The same, for where the files that its cells name were found, and for their blobs.
FILE = "file:"
# Before the key of a feature, for the column that `Feature.prepare` leaves.
PREPARED = "feature:"
LabelType = Literal["class", "multi", "vector", "float", "none"]
