"""The one op behind all that only moves data: transposes, slices, crops, pads and flips.

`axes` says what a window is, `op` runs it, `building` adds it to a graph, `pasting` writes through it,
and `copying`, `loops` and `lookup` are its kernels.
"""
