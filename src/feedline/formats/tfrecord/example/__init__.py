"""The `Example` and `SequenceExample` protobufs, to and from columns.

Nearly every writer encodes them in one way, called regular here: each entry is a key and then a value,
numbers are packed in one run, and there are no unknown fields. `scan` and `survey` read only that, quickly.
`tidy` rewrites any other legal encoding as a regular one, and is compiled only if a record needs it.
"""
