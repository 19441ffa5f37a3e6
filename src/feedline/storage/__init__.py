"""Where files lie, and how their bytes are fetched. Nothing here knows a format.

`paths` finds the files in `stores`, local or `remote`. A `File` reads one in three ways: by `ranges`, as one
stream of `content` (through `compression`), or through its plain local copy (`copies`). Copies and `indexes`
lie in the `cache` folder, until their `eviction`.
"""
