"""From a label's cells to its values, with the classes, and the doubts about either."""
