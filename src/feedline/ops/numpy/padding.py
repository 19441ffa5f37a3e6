"""Padding: `np.pad`, `fl.pad_to`, and the padding of whole batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, dim
from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.spec import VARIES, Spec, dtype_name, kind_of
from feedline.core.values import to_column
from feedline.graph.dispatch import unsupported
from feedline.graph.node import Constant, Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_dim, as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements, traced
from feedline.ops.common.allocation import MAX_ROW_VALUES
from feedline.ops.common.checks import as_axis, as_sequence, given_at_most, plain_size
from feedline.ops.common.groups import LONGEST, padded
from feedline.ops.numpy.arranging import dense_tensor
from feedline.ops.numpy.ufuncs import converted
from feedline.ops.window.axes import whole
from feedline.ops.window.building import move

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")
_CUT = "Allow more, or cut it: fl.pad_to(x, shape, cut=True)"


def pad_groups(column: Column, spec: Spec, group_rows: np.ndarray, shape: Sequence[Any], fill: Any) -> Column:
    """One row for each group of consecutive rows: `[group_rows[i], ...]`, padded on every axis of `spec`.

    An axis is padded to its entry in `shape` (a size, or one for each group), or where that is None, to the
    longest in the group.

    Raises:
        GuardError: With the `row`, if one is too long.
    """
    wanted = np.empty((len(group_rows), spec.rank), np.int64)
    for axis, size in enumerate(shape):
        wanted[:, axis] = LONGEST if size is None else size
    value = Constant(to_column([fill_value(fill, spec)], Spec(spec.dtype, ())).dense())
    advice = "Allow more in shapes=, or cut it first: fl.pad_to(x, shape, cut=True)"
    return padded(column, spec, group_rows, wanted, value.repeated(len(group_rows)), advice)


def fill_value(fill: Any, spec: Spec) -> np.ndarray:
    """`fill` as a scalar of the dtype of `spec`. For byte strings, 0 stands for the empty one."""
    value = fill.item() if isinstance(fill, np.bytes_) else arguments.scalar("fill", fill)
    if spec.is_bytes and (isinstance(value, bytes | str) or value == 0):
        return np.array(value or b"", object)
    kind = kind_of(spec.dtype)
    if not spec.is_bytes and isinstance(value, int | float | (complex if kind == "c" else float)):
        with np.errstate(all="ignore"):
            cast = np.array(value if abs(value) < 2**64 else complex(value).real).astype(spec.dtype)
        if np.isfinite(cast) == np.isfinite(complex(value)) if kind in "fc" else cast.item() == value:
            return cast
    advice = "Give bytes." if spec.is_bytes else "Give a value that it holds, or convert first: x.astype(...)"
    raise ArgumentError(f"cannot pad {spec} with {value!r}, which is no {dtype_name(spec.dtype)}.", advice)


def as_fill(fill: Any, spec: Spec) -> Tensor:
    """A constant or traced `fill` as a scalar tensor of the dtype of `spec`."""
    if not isinstance(fill, Tensor | Dim):
        return as_tensor(fill_value(fill, spec))
    fill = as_tensor(fill)
    if fill.node.value is not None:
        return as_fill(fill.node.value, spec)
    if fill.ndim or fill.spec.is_bytes != spec.is_bytes:
        raise ArgumentError(f"cannot pad {spec} with {fill.spec}.", "The fill is one value of the same kind.")
    return converted(fill, spec.dtype)


@dataclass(frozen=True)
class PadNested(Op):
    """Makes an `fl.Ragged` dense. Its inputs are that, the fill, and a size (or `LONGEST`) for each axis."""

    spec: Spec
    result: Spec
    cut: bool
    takes = "anything"

    def infer(self, *inputs: Node) -> Spec:
        return self.result

    def run(self, x: Column, fill: Column, *sizes: Column) -> Column:
        wanted = np.column_stack([size.dense().values for size in sizes])
        out = padded(
            x, self.spec, np.ones(x.rows, np.int64), wanted, fill.dense(), None if self.cut else _CUT
        )
        if isinstance(out, DenseColumn):
            return DenseColumn(out.values[:, 0], out.items)
        return RaggedColumn(out.values, out.shapes[:, 1:].copy(), out.starts, out.items)


@traced
def pad_to(x: Any, shape: Any, fill: Any = 0, *, cut: bool = False) -> Any:
    """`x`, padded at the end of each axis to `shape`. An `fl.Ragged` becomes a dense array.

    Args:
        x: Numbers or byte strings.
        shape: A size for each axis, or one size for the first. None keeps an axis as it is, and pads
            a ragged one to its longest.
        fill: What to pad with. For byte strings, 0 means the empty one.
        cut: Whether to drop the end of an axis that is too long. Otherwise that is an error.
    """
    x, cut, sizes = as_tensor(x), arguments.flag("cut", cut), as_sequence("shape", shape)
    if sizes and sizes[0] is shape:
        sizes += [None] * (x.ndim - 1)
    if len(sizes) != x.ndim:
        advice = "Give a size or None for each axis, or one size for the first."
        if x.spec.is_bytes and not x.ndim:
            advice = "To pad the bytes of a string: fl.decode_raw(x, 'uint8', fixed_length=...)"
        raise ShapeError(f"pad_to got {len(sizes)} sizes for {x.spec}, of rank {x.ndim}.", advice)
    sizes = [None if size is None else as_dim(size, "a size in pad_to") for size in sizes]
    fill = as_fill(fill, x.spec)
    if x.spec.is_nested:
        kept = [Dim() if size == VARIES else size for size in x.spec.shape]
        result = [old if new is None else plain_size(new) for old, new in zip(kept, sizes, strict=True)]
        wanted = (LONGEST if size is None else size for size in sizes)
        return apply(PadNested(x.spec, Spec(x.dtype, result), cut), x, fill, *wanted)
    axes = whole(x.ndim)
    for at, (length, size) in enumerate(zip(x.shape, sizes, strict=True)):
        if size is not None and (gap := plain_size(size) - plain_size(length)) != 0:
            problem = f"pad_to: axis {at} of {x.spec} is {{0}} long, which is more than {{1}}."
            size = size if cut else given_at_most(size, (length, size), problem, _CUT)
            axes[at] = axes[at].take(0, size, pads=dim.bounds(gap)[1] > 0)
    return move("pad_to", x, axes, fill=fill)


@dataclass(frozen=True)
class PadByCopying(Op):
    """Pads with the array's own values. Its sizes are the widths before and after each axis, in turn."""

    mode: Any
    result: Spec
    takes = "bytes"
    sizes_from = 1

    def infer(self, *inputs: Node) -> Spec:
        return self.result

    def compute(self, x: np.ndarray, *widths: int) -> np.ndarray:
        pairs = [(0, 0), *zip(widths[::2], widths[1::2], strict=True)]
        for axis, (length, pair) in enumerate(zip(x.shape, pairs, strict=True), -1):
            if any(pair) and not length:
                raise GuardError(f"np.pad cannot extend axis {axis}, which is empty, in mode {self.mode!r}.")
        return np.pad(x, pairs, self.mode)


@implements(np.pad)
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Tensor:
    x = dense_tensor("np.pad", x)
    if isinstance(pad_width, dict):
        chosen = {as_axis(axis, x.spec): width for axis, width in pad_width.items()}
        pad_width = [_pairs("pad_width", chosen.get(axis, 0), 1)[0] for axis in range(x.ndim)]
    widths = [[*map(_width, pair)] for pair in _pairs("pad_width", pad_width, x.ndim)]
    if mode in _COPYING_MODES and constant_values is None:
        shape = [
            length + sum(map(plain_size, pair)) for length, pair in zip(x.spec.shape, widths, strict=True)
        ]
        return apply(
            PadByCopying(mode, Spec(x.dtype, shape)), x, *(as_size(w) for pair in widths for w in pair)
        )
    if mode != "constant":
        raise unsupported(f"this np.pad with mode={mode!r}")
    fills = _pairs("constant_values", 0 if constant_values is None else constant_values, x.ndim)
    if len({id(fill) for pair in fills for fill in pair}) == 1:
        return _pad_constant(x, dict(enumerate(widths)), fills[0][0])
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, fills, strict=True)):
        x = _pad_constant(_pad_constant(x, {axis: (before, 0)}, first), {axis: (0, after)}, last)
    return x


def _pad_constant(x: Tensor, widths: dict[int, Any], fill: Any) -> Tensor:
    axes, lengths = whole(x.ndim), x.shape
    for at, (before, after) in widths.items():
        if plain_size(before) != 0 or plain_size(after) != 0:
            axes[at] = axes[at].take(-before, lengths[at] + before + after, pads=True)
    return move("pad", x, axes, fill=as_fill(fill, x.spec))


def _width(value: Any) -> Any:
    width = as_dim(value, "a pad's width")
    return given_at_most(width, (width, MAX_ROW_VALUES), "a pad's width of {0} is beyond the limit of {1:,}.")


def _pairs(name: str, values: Any, rank: int) -> list[list[Any]]:
    """A value for before and after each axis, from any of the forms that `np.pad` takes."""
    rows = [[values]] if isinstance(values, bytes | str) else [as_sequence(name, values)]
    if any(isinstance(row, tuple | list) or getattr(row, "ndim", 0) for row in rows[0]):
        rows = [as_sequence(name, row) for row in rows[0]]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(
            f"np.pad cannot spread {name}={values!r} over {rank} axes.",
            "Give one value, one (before, after) pair, or a pair for each axis.",
        )
    return [row * (2 // len(row)) for row in rows] * (rank // len(rows))
