"""The rewrites that make several ops one pass. Each gives the very same values, and the same errors."""

from feedline.ops.fusion import moves, tables

__all__ = ["moves", "tables"]
