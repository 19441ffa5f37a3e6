"""Text files: plain lines, JSON Lines and CSV. Its modules import pyarrow.

`cutting` finds where records start and stop, `lines` makes a `Format` of that, and pyarrow parses them.
"""

TEXT = (".txt", ".text")
JSON = (".jsonl", ".ndjson", ".json")
CSV = (".csv", ".tsv", ".tab")
