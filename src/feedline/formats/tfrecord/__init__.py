"""TFRecord files, and the Examples in them.

`format` joins `records`, which gives verified payloads, to a `schema`, which parses them with `example`.
The schema is declared, recorded by `writing` in a `sidecar`, or found by `inference`.
"""
