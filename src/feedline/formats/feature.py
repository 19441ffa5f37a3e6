"""`Feature`: what users write in `features=`, for any format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.core.column import Column, DenseColumn
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, DataError, public
from feedline.core.spec import Spec
from feedline.core.values import to_column
from feedline.formats.grouping import known_sizes


class Feature:
    """A feature's spec, with a value for the records that lack it.

    Args:
        spec: Such as `"float32[3]"` or `"int64[?]"`.
        default: A value that fits the spec. A scalar fills a fixed shape, and `[]` is an empty list.
        key: Its key in the records, if that is not the name it is declared under.
    """

    @public
    def __init__(self, spec: Spec | str, default: Any = None, *, key: str | None = None) -> None:
        self.spec, self.default, self.key = spec, default, key
        default_column(default, Spec(spec))

    def __repr__(self) -> str:
        given = {"default": self.default, "key": self.key}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
        return f"fl.Feature({str(self.spec)!r}{options})"


def attributed(spec: Spec, feature: str, dims: dict[Dim, Dim]) -> Spec:
    """`spec`, with its unknown sizes remembering that they come from `feature`, unless `dims` has them."""

    def own(size: Size) -> Size:
        if isinstance(size, int) or (size.symbol and size.symbol.feature is not None):
            return size
        return dims.setdefault(size, Dim(size.name, feature=feature))

    return spec.with_outer(map(own, spec.outer))


def default_column(default: Any, spec: Spec) -> Column | None:
    if default is None:
        return None
    value = default.tolist() if isinstance(default, np.ndarray | np.generic) else default
    is_scalar = not isinstance(value, Sequence) or isinstance(value, bytes | str)
    try:
        column = to_column([value], Spec(spec.dtype, []) if is_scalar and spec.is_static else spec)
    except DataError as error:
        advice = "" if spec.is_static else "For an empty list, write default=[]."
        raise ArgumentError(f"the default {default!r} does not fit: {error.problem}", advice) from None
    if is_scalar:
        return DenseColumn(np.full((1, *known_sizes(spec.shape)), column.values[0]), column.items)
    shape = column.shapes[0].tolist()
    if any(isinstance(size, int) and size != found for size, found in zip(spec.outer, shape, strict=True)):
        raise ArgumentError(f"the default has shape {shape}, which does not fit {spec}.")
    return column
