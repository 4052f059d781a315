"""The stored contract: dataset.json, the records table and the workspace."""
