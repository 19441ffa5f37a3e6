"""The ops, one file to a family. Importing a family registers the NumPy functions that it traces."""

from feedline.ops import choosing, elementwise, numeric

__all__ = ["choosing", "elementwise", "numeric"]
