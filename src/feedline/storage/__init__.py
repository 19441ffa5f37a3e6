"""Where files lie, and how their bytes are fetched. Nothing here knows a format.

`paths` finds the files in `stores`. A `File` reads one in three ways: by `ranges`, as one stream of
`content` (through `remote` and `compression`), or through its plain local copy (`copies`).
"""
