"""Writing elements as Examples, so that they come back as they were.

`rows` turns Python dicts into columns, `layout` says which lists hold a leaf, `formats.example.encoder`
makes the payloads, `shards` puts them in files, and `sidecar` records what an Example cannot.
"""
