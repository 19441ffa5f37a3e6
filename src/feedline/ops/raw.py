"""Reading the numbers that a byte string holds."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, GuardError, ShapeError
from feedline.core.spec import BYTES, Spec, as_dtype
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.window.axes import Axis
from feedline.ops.window.op import Window


@dataclass(frozen=True)
class DecodeRaw(Op):
    dtype: np.dtype
    swaps: bool
    fixed_length: int | None
    # Leave the values as bytes, wherever they lie, with `starts` in bytes: for `RawWindow` alone.
    in_place: bool = False
    takes = "bytes"

    def infer(self, data: Node) -> Spec:
        if self.fixed_length is not None:
            return Spec(self.dtype, [*data.spec.shape, self.fixed_length // self.dtype.itemsize])
        name = (data.feature or "").rpartition("/")[2]
        length = Dim(f"{name}_size" if name.isidentifier() else "?", feature=data.feature)
        return Spec(self.dtype, [*data.spec.shape, length])

    def run(self, data: Column) -> Column:
        width = self.dtype.itemsize
        if isinstance(data, DenseColumn) and data.values.ndim == 1 and self.fixed_length is None:
            raw = _strings(data)
            shapes = self._whole(raw.shapes[:, 0])[:, None] if width > 1 else raw.shapes
        else:
            raw, shapes = self._joined(data)
        if self.in_place or self.dtype == np.uint8:
            return RaggedColumn(raw.values, shapes, raw.starts)
        if self.swaps or self.dtype == bool or ((raw.starts + raw.values.ctypes.data) % width).any():
            raw = raw.packed()
            raw.values = self._converted(raw.values)
        skipped = -raw.values.ctypes.data % width
        usable = raw.values[skipped:]
        values = usable[: usable.size - usable.size % width].view(self.dtype)
        return RaggedColumn(values, shapes, raw.starts // width)

    def _joined(self, data: Column) -> tuple[RaggedColumn, np.ndarray]:
        """Each row's strings as one run of bytes, and the row's shape."""
        strings, counts = entries(data), data.sizes
        firsts = counts.cumsum() - counts
        if self.fixed_length is not None:
            lengths = np.full(data.rows, self.fixed_length)
            values = buffers.empty(strings.rows * self.fixed_length, np.uint8)
            fitted = Axis(0).take(0, self.fixed_length, pads=True)
            if values.size:
                Window(Spec("uint8", [self.fixed_length]), (fitted,)).write(values, [strings])
        else:
            sizes = strings.sizes
            lengths = np.append(sizes, 0)[firsts] * (counts > 0)
            if (wrong := sizes != lengths.repeat(counts)).any():
                row = int(firsts.searchsorted(wrong.argmax(), "right")) - 1
                raise GuardError(
                    "decode_raw needs byte strings of one length, but got "
                    f"{lengths[row]:,} and {sizes[wrong][0]:,} bytes.",
                    "Pad or cut them: fl.decode_raw(data, dtype, fixed_length=...)",
                    row=row,
                )
            values = strings.packed().values
        shapes = np.column_stack([data.shapes, self._whole(lengths)])
        return RaggedColumn.of(values, lengths * counts), shapes

    def _whole(self, lengths: np.ndarray) -> np.ndarray:
        counts, rests = np.divmod(lengths, self.dtype.itemsize)
        if rests.any():
            row = int(rests.nonzero()[0][0])
            raise GuardError(
                f"decode_raw cannot read {lengths[row]:,} bytes as {self.dtype}: {rests[row]} are left over.",
                "Give the dtype that the bytes were written in. For a JPEG or PNG, use fl.image.decode.",
                row=row,
            )
        return counts

    def _converted(self, raw: np.ndarray) -> np.ndarray:
        """The bytes of the same values, aligned and in this machine's order."""
        if self.dtype == bool:
            return (raw != 0).view(np.uint8)
        if not self.swaps and raw.ctypes.data % self.dtype.itemsize == 0:
            return raw
        out = buffers.empty(raw.size // self.dtype.itemsize, self.dtype)
        out[...] = raw.view(self.dtype.newbyteorder() if self.swaps else self.dtype)
        return out.view(np.uint8)


@traced
def decode_raw(data: Any, dtype: Any, *, little_endian: bool = True, fixed_length: int | None = None) -> Any:
    """The numbers that a byte string holds, as `ndarray.tobytes` wrote them: `bytes[]` gives `dtype[?]`.

    Args:
        data: A byte string, or an array of them that are equally long. Their numbers make a new last axis.
        dtype: The numbers' dtype.
        little_endian: Their byte order. A `dtype` such as `">u2"` also says big-endian.
        fixed_length: Cut each string to this many bytes first, or pad it with zeros.
    """
    data, wanted = as_tensor(data), as_dtype(dtype)
    if not data.spec.is_bytes:
        advice = "It holds numbers already. To change their dtype, use x.astype(dtype)."
        raise ShapeError(f"decode_raw takes byte strings, not {data.spec}.", advice)
    if wanted == BYTES:
        raise ArgumentError("decode_raw gives numbers, not bytes.", "Write fl.decode_raw(data, 'uint8').")
    if fixed_length is not None:
        fixed_length = arguments.integer("fixed_length", fixed_length)
        if fixed_length % wanted.itemsize:
            raise ArgumentError(
                f"fixed_length counts bytes, so for {wanted} it must be a multiple of {wanted.itemsize}."
            )
    big = not arguments.flag("little_endian", little_endian) or np.dtype(dtype).byteorder == ">"
    swaps = not wanted.newbyteorder(">" if big else "<").isnative
    return apply(DecodeRaw(wanted, swaps and wanted.itemsize > 1, fixed_length), data)


@functools.lru_cache(8)
def _counting(rows: int) -> bytes:
    """Kept, because `np.arange` lets go of the GIL, which takes longer to get back than all else here."""
    return np.arange(rows).tobytes()


def _strings(data: DenseColumn) -> RaggedColumn:
    assert data.items is not None
    items = data.items.ragged()
    in_order = data.values.tobytes() == _counting(items.rows)
    return items if in_order else items.take(data.values)
