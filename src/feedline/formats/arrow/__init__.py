"""Tables, as Arrow holds them, and the formats that pyarrow reads. Its modules import pyarrow.

`kinds` says what a table's columns are and merges those of several files, `schema` makes an element's tree
of them, and `values` turns their arrays into columns.
"""

PARQUET = (".parquet", ".parq", ".pq")
IPC = (".arrow", ".arrows", ".feather", ".ipc")
