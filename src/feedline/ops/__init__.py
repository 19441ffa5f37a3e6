"""The ops: NumPy's own, those for each kind of data, and the rewrites that fuse them."""

from feedline.ops import numpy  # noqa: F401
