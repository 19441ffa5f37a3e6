"""The way from users' values (arrays, lists, strings, `fl.Ragged`) to specs and columns."""

from typing import Any

import numpy as np

from feedline.core.arrays import as_array
from feedline.core.column import Column, DenseColumn
from feedline.core.fitting import common_spec, empty_column, spec_of, strings_column, to_column
from feedline.core.ragged import Ragged
from feedline.core.spec import BYTES

__all__ = ["as_value", "common_spec", "empty_column", "rows_column", "spec_of", "strings_column", "to_column"]


def as_value(value: Any) -> np.ndarray | Ragged:
    """`value` as an array of a supported dtype, or as a `Ragged` if its rows differ. Text is `object`."""
    if isinstance(value, Ragged):
        return value
    array = as_array(value)
    return Ragged(value) if array is None else array


def rows_column(value: np.ndarray | Ragged) -> Column:
    """The column whose rows are those of `value`. Numbers are not copied."""
    if isinstance(value, Ragged):
        return value.column
    if value.dtype != BYTES:
        return DenseColumn(value)
    return DenseColumn(np.arange(value.size).reshape(value.shape), strings_column(value.reshape(-1).tolist()))
