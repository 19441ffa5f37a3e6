"""Bytes on disk: one file or folder for each format, and what all of them share.

A `Format` knows one file at a time. A `Source` makes the records of many files out of it: `reader` calls
the format and holds its `columns` to the spec, `index` keeps each file's `table` of blocks, and `taking`
finds records by number.
"""
