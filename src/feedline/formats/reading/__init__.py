"""Reading the files of any format, in order or by record number.

A `Format` knows one file at a time. A `Source` makes the records of many files out of it: `reader` calls
the format and holds its `columns` to the spec, `index` keeps each file's `table` of blocks, and `taking`
finds records by number.
"""
