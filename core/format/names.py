"""The names that shardmill keeps for itself in a dataset's folder."""

INFO = "dataset.json"
RECORDS = "records"
# A folder of its own, so that no glob for the shards picks up an index.
INDEX = "index"
REJECTS = "rejects.csv"
REJECTS_TABLE = "rejects.parquet"
# Where a failed run lists its bad rows when rejects.csv belongs to the dataset that is there.
FAILED_REJECTS = "rejects-failed.csv"
FAILURE_LISTINGS = (REJECTS, FAILED_REJECTS)
DUPLICATES = "duplicates.csv"
NEAR_DUPLICATES = "near-duplicates.csv"
LOOKS = "looks.parquet"
LABEL_MAP = "label_map.pbtxt"
OBJECTS = "objects.csv"
REPORT = "report.html"
# A build deletes a report that starts like this, since it no longer tells the truth.
REPORT_START = b"<!doctype html>\n<!-- shardmill report -->"
WORK = ".shardmill"

REJECTS_COLUMNS = ["row", "id", "reason", "detail", "path", "source"]
OBJECTS_COLUMNS = ["row", "id", "object", "class", "outcome", "reason", "detail", "source"]
DUPLICATES_COLUMNS = [
    *("set", "row", "id", "source", "label", "split", "conflicting_labels", "across_splits")
]
