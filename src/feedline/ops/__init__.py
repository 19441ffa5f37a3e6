"""The ops, one file to a family. Importing a family registers the NumPy functions that it traces."""

from feedline.ops import (
    branching,
    choosing,
    creation,
    elementwise,
    gather,
    joining,
    linear,
    numeric,
    one_hot,
    ordering,
    reductions,
)

__all__ = [
    "branching",
    "choosing",
    "creation",
    "elementwise",
    "gather",
    "joining",
    "linear",
    "numeric",
    "one_hot",
    "ordering",
    "reductions",
]
