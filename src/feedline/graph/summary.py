"""The text of a call's arguments, of which a saved state's fingerprint is made. It must never change."""

import hashlib
from typing import Any

import numpy as np

from feedline.core.dim import Dim
from feedline.core.ragged import Ragged
from feedline.core.spec import BYTES
from feedline.graph.dispatch import is_plain
from feedline.graph.tensor import Tensor

_LISTED = 256  # A longer list is hashed.


def summary(value: Any) -> str:
    """Text that differs when an argument's value does, and is the same in every process."""
    if isinstance(value, list | tuple):
        if len(value) > _LISTED and is_plain(value):
            return hashlib.sha256(repr(list(value)).encode()).hexdigest()
        return f"({','.join(map(summary, value))})"
    if isinstance(value, dict):
        return summary([list(value), list(value.values())])
    if isinstance(value, set | frozenset):
        return summary(sorted(map(repr, value)))
    if isinstance(value, slice):
        return summary((value.start, value.stop, value.step))
    if isinstance(value, np.ndarray | np.generic) and value.dtype != BYTES:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.ndarray | Ragged):
        return summary(value.tolist())
    if isinstance(value, str | bytes | int | float | range | np.dtype | None):
        return str(value)
    return "traced" if isinstance(value, Tensor | Dim) else getattr(value, "__name__", type(value).__name__)
