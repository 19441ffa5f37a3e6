"""The one op behind colour, tone, blur and warp: a kernel that turns each image into another.

Such a kernel is `kernel(source, target, plan, amounts)`. `source` and `target` are flat, and hold a whole
column. For each image, `plan` has its start in both, and its height, width and channels; `amounts` has
its arguments, as float64. So dense columns, ragged ones, clips and batches all take one call.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import ArgumentError, DataError, GuardError, ShapeError
from feedline.core.kernel import Kernel, brief_kernel, inline_kernel
from feedline.core.memory import read_only
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Operand, Tensor
from feedline.graph.trace import apply, as_tensor
from feedline.ops.common.allocation import allocated
from feedline.ops.image.scene import picture, showing

_LARGEST = 1e9  # Refuses infinities, and keeps a kernel's integers from overflowing.


class Amount(NamedTuple):
    """A scalar argument, fixed or traced, with its range."""

    name: str
    value: Any
    low: float = -_LARGEST
    high: float = _LARGEST

    def checked(self) -> Any:
        """The value. A traced one has its range checked for each element, by `PerImage`."""
        if not isinstance(self.value, Operand):
            return arguments.number(self.name, self.value, self.low, self.high)
        tensor = as_tensor(self.value)
        if tensor.ndim or tensor.dtype.kind not in "iuf":
            raise ArgumentError(
                f"{self.name} must be a number (rank 0), not {tensor.spec}.",
                "For a value that differs between images, apply the op before batch.",
            )
        return tensor


def per_image(
    verb: str,
    kernel: Kernel,
    image: Any,
    *amounts: Amount,
    dtypes: Sequence[str] = ("uint8", "float32"),
    channels: Sequence[int] = (),
    gives: int | None = None,
) -> Any:
    """Apply `kernel`. `channels` are the counts that it takes, if not all, and `gives` its result's."""
    limits = tuple(amount._replace(value=None) for amount in amounts)
    op = PerImage(verb, kernel, limits, tuple(dtypes), tuple(channels), gives)
    return showing(image, apply(op, picture(verb, image), *(amount.checked() for amount in amounts)))


def fill_amounts(fill: Any, image: Tensor) -> list[Amount]:
    """`fill`, a number or one for each channel, as the last of a kernel's amounts."""
    spec = image.spec
    values = list(fill) if isinstance(fill, list | tuple) or np.ndim(fill) == 1 else [fill]
    if len(values) != 1 and (len(values),) != spec.shape[-1:]:
        raise ShapeError(
            f"fill has {len(values)} values, but must have one, or one for each channel of {spec}."
        )
    limits = (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max) if spec.dtype.kind in "iu" else ()
    return [Amount("fill", value, *limits) for value in values]


@dataclass(frozen=True)
class PerImage(Op):
    verb: str
    kernel: Kernel
    limits: tuple[Amount, ...]
    dtypes: tuple[str, ...]
    channels: tuple[int, ...]
    gives: int | None

    def infer(self, image: Node, *amounts: Node) -> Spec:
        spec = image.spec
        if spec.dtype.name not in self.dtypes:
            advice = "Convert it: image.astype('float32')"
            raise ShapeError(
                f"{self.verb} takes {' or '.join(self.dtypes)} images, not {spec}.",
                advice if "float32" in self.dtypes else "Apply it before converting or normalising.",
            )
        if self.channels and isinstance(spec.shape[-1], int) and spec.shape[-1] not in self.channels:
            advice = "Decode it as RGB: fl.image.decode(data, channels=3)"
            raise ShapeError(self._wrong_channels(spec), advice)
        return Spec(spec.dtype, (*spec.shape[:-1], self.gives or spec.shape[-1]))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return dict(enumerate(map(as_tensor, Tensor(node.inputs[0]).shape)))

    def run(self, image: Column, *columns: Column) -> Column:
        source = image.ragged()
        shapes = source.shapes.copy()
        if self.gives:
            shapes[:, -1] = self.gives
        return run_kernel(self.kernel, source, shapes, self.amounts(source, columns))

    def amounts(self, source: RaggedColumn, columns: Sequence[Column]) -> np.ndarray:
        """`float64[rows, amounts]`, once they and the channels are seen to be in range."""
        amounts = np.empty((source.rows, len(columns)))
        for index, column in enumerate(columns):
            amounts[:, index] = column.dense().values
        self._check(source.shapes, amounts)
        return amounts

    @functools.cached_property
    def _ranges(self) -> np.ndarray:
        return np.array([(limit.low, limit.high) for limit in self.limits], np.float64).reshape(-1, 2)

    def _check(self, shapes: np.ndarray, amounts: np.ndarray) -> None:
        row, index = _first_outside(amounts, self._ranges)
        if row >= 0:
            name, _, low, high = self.limits[index]
            raise DataError(
                f"{name} must be a number from {low:g} to {high:g}, not {amounts[row, index]:g}.", row=row
            )
        if self.channels and not set(shapes[:, -1].tolist()).issubset(self.channels):
            row = int(np.isin(shapes[:, -1], self.channels).argmin())
            raise GuardError(self._wrong_channels(shapes[row].tolist()), row=row)

    def _wrong_channels(self, found: Any) -> str:
        return f"{self.verb} takes images with {' or '.join(map(str, self.channels))} channels, not {found}."


@brief_kernel
def _first_outside(amounts: np.ndarray, ranges: np.ndarray) -> tuple[int, int]:
    for row in range(len(amounts)):
        for index in range(len(ranges)):
            if not ranges[index, 0] <= amounts[row, index] <= ranges[index, 1]:
                return row, index
    return -1, -1


def run_kernel(kernel: Kernel, source: RaggedColumn, shapes: np.ndarray, amounts: np.ndarray) -> Column:
    """A column with these `shapes`, which `kernel` has filled."""
    target = allocated(shapes, source.values.dtype)
    frames = int(shapes[:, :-3].prod(axis=1).sum()) if shapes.shape[1] > 3 else source.rows
    plan, each = np.empty((frames, 5), np.int64), np.empty((frames, amounts.shape[1]))
    frames = _lay_out(source.shapes.copy(), source.starts.copy(), shapes, amounts, plan, each)
    kernel(read_only(source.values), target.values.reshape(-1), plan[:frames], each)
    return target


@brief_kernel
def _lay_out(
    shapes: np.ndarray,
    starts: np.ndarray,
    new_shapes: np.ndarray,
    amounts: np.ndarray,
    plan: np.ndarray,
    each: np.ndarray,
) -> int:
    """Fill `plan` and `each` for every image whose result is not empty. Gives their number."""
    images = to = 0
    for row in range(len(shapes)):
        height, width, channels, frames = shapes[row, -3], shapes[row, -2], shapes[row, -1], 1
        for axis in range(shapes.shape[1] - 3):
            frames *= shapes[row, axis]
        at, size = starts[row], new_shapes[row, -3] * new_shapes[row, -2] * new_shapes[row, -1]
        for _ in range(frames if size else 0):
            for index, entry in enumerate((at, to, height, width, channels)):
                plan[images, index] = entry
            for index in range(amounts.shape[1]):
                each[images, index] = amounts[row, index]
            at, to, images = at + height * width * channels, to + size, images + 1
    return images


@inline_kernel
def put(out: np.ndarray, index: int, value: Any) -> None:
    """Store a float32: as it is, or as the nearest level that a uint8 has."""
    if isinstance(out[index], np.uint8):
        put_floor(out, index, value + np.float32(0.5))
    else:
        out[index] = value


@inline_kernel
def put_floor(out: np.ndarray, index: int, value: Any) -> None:
    """Store a float32 in a uint8, rounding down as Pillow does."""
    out[index] = np.int32(larger(smaller(value, np.float32(255)), np.float32(0)))


@inline_kernel
def smaller(a: Any, b: Any) -> Any:
    """`min`, in the form that is one vector instruction."""
    return a if a < b else b


@inline_kernel
def larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inline_kernel
def repeat_pixel(line: np.ndarray, channels: int) -> None:
    """Fill `line` with its first pixel. A loop along such a line vectorises for any number of channels."""
    for index in range(channels, len(line)):
        line[index] = line[index - channels]


@inline_kernel
def fill_pixel(pixel: np.ndarray, fill: np.ndarray) -> None:
    """Set `pixel` from the amounts that `fill_amounts` gave."""
    for channel in range(len(pixel)):
        put(pixel, channel, np.float32(fill[channel % len(fill)]))
