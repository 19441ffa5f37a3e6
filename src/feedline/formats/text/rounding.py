"""Integers in a column that a sample took for floats, which hold them exactly only up to 2**53."""

from typing import Any

import numpy as np
from pyarrow import types

from feedline.core.errors import GuardError
from feedline.formats.arrow.values import numbers


def has_huge(array: Any) -> bool:
    """Whether an Arrow array has, at any depth, a float that may be a rounded integer."""
    if types.is_struct(array.type):
        return any(map(has_huge, array.flatten()))
    if types.is_list(array.type):
        return has_huge(array.flatten())
    if not types.is_floating(array.type) or array.null_count == len(array):
        return False
    return bool((np.abs(numbers(array.drop_null())) >= 2**53).any())


def rounded(integer: object, name: str, row: int | None = None) -> GuardError:
    return GuardError(
        f"the integer {integer!s:.80} would be rounded: a sample had fractions, so the column is float64.",
        f"To allow that, declare it as float64 in features. Or read it as text: text=[{name!r}]",
        feature=name,
        row=row,
    )
