"""One leaf of a TFDS element, and its way from a record's flat lists to its value."""

import contextlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, entries, interleave
from feedline.core.dim import Dim, Size
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.core.values import strings_column
from feedline.formats.feature import Feature
from feedline.formats.grouping import blaming_owner, departures, grouped, grouped_spec, known_sizes, totals
from feedline.formats.images import pillow
from feedline.formats.images.files import ImageFiles
from feedline.formats.tfrecord.example.field import Field
from feedline.formats.tfrecord.records import MAX_RECORD_BYTES

_COLOUR_TYPE, _PNG_CHANNELS = 25, {0: 1, 2: 3, 4: 2, 6: 4}  # Any other type is a palette.


@dataclass(frozen=True, eq=False)
class Leaf:
    """A tensor or an image, inside any number of sequences."""

    path: tuple[str, ...]
    member: Spec  # Of one tensor or image.
    sequences: tuple[Size, ...]  # The lengths of the sequences around it, from the outermost.
    encoding: str = "none"  # Or "bytes", "zlib" or "image": each member is then one string.
    optional: bool = False
    is_video: bool = False
    classes: int | None = None

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @cached_property
    def spec(self) -> Spec:
        return self._specs[0]

    def undecoded(self) -> "Leaf":
        """The same leaf, with an image left as its file's bytes."""
        return replace(self, member=Spec("bytes[]"), encoding="none") if self.encoding == "image" else self

    def declaration(self) -> "Feature | Leaf":
        """What to pass in `features=`. Most leaves are plain features."""
        if self.encoding != "none" or len(self.sequences) > 1:
            return self
        if not self.spec.is_static:
            return Feature(self.spec, [])
        return Feature(self.spec, _stand_in(self.member.dtype) if self.optional else None)

    @cached_property
    def parts(self) -> list[Field]:
        """The members, then the lengths of any inner sequences. The same again for shapes, if stored."""
        if self._has_shapes:
            return self._lists(f"{self.key}/value", "bytes") + self._lists(f"{self.key}/shape", "int64")
        return self._lists(self.key, self.member.dtype if self.encoding == "none" else "bytes")

    def assemble(self, parts: Sequence[Column]) -> Column:
        flat, *lengths = (part.packed() for part in parts[: max(len(self.sequences), 1)])
        unit = math.prod(known_sizes(self.member.shape)) if self.encoding == "none" else 1
        counts = flat.sizes // max(unit, 1)  # Of members.
        self._expect(counts * unit == flat.sizes, "its values are not a whole number of tensors")
        sizes = self._sequence_lengths(lengths, counts)
        shapes = parts[len(parts) // 2].packed() if self._has_shapes else None
        if shapes is not None:
            self._expect(shapes.sizes == counts * self.member.rank, "its shapes do not match its values")
        with blaming_owner(counts):
            column = self._members(flat, int(counts.sum()), shapes)
        for size, member in reversed(list(zip(sizes, self._specs[1:], strict=False))):
            column = grouped(size[:, None], column, member)
        return column

    def _sequence_lengths(self, stored: list[RaggedColumn], counts: np.ndarray) -> list[np.ndarray]:
        """At each depth, the length of every sequence. The outermost are not stored, but counted."""
        in_record = [*(each.sizes for each in stored), counts]  # At each depth, a record's entries in all.
        for each, inner in zip(stored, in_record[1:], strict=True):
            self._expect(totals(each.values < 0, each.sizes) == 0, "a row length is negative")
            self._expect(
                totals(each.values.clip(max=1 << 32), each.sizes) == inner, "its lengths do not add up"
            )
        lengths = [in_record[0], *(each.values for each in stored)]
        owners = [np.ones_like(counts), *in_record]
        for wanted, found, owned in zip(self.sequences or (1,), lengths, owners, strict=False):
            if isinstance(wanted, int):
                self._expect(totals(found != wanted, owned) == 0, "this record has another number of them")
        return lengths

    def _members(self, flat: RaggedColumn, count: int, shapes: RaggedColumn | None) -> Column:
        member = self.member
        if self.encoding == "none":
            return DenseColumn(flat.values.reshape(count, *known_sizes(member.shape)), flat.items)
        strings = self._inflated(entries(flat)) if self.encoding == "zlib" else entries(flat)
        column = (
            _images(strings, member) if self.encoding == "image" else self._tensors(strings.packed(), shapes)
        )
        if (wrong := departures(column.shapes, member.shape).any(axis=1)).any():
            self._expect(~wrong, f"this record has the shape {column.shapes[wrong.argmax()].tolist()}")
        return column

    def _tensors(self, raw: RaggedColumn, stored: RaggedColumn | None) -> RaggedColumn:
        member = self.member
        sizes, rest = np.divmod(raw.sizes, member.dtype.itemsize)
        self._expect(rest == 0, "its bytes are not a whole number of values")
        if stored is None:
            shapes = Field(self.key, member).shapes(sizes, member.shape, "a tensor")
        else:
            shapes = stored.values.reshape(raw.rows, member.rank)
            self._expect(shapes.prod(axis=1, dtype=float) == sizes, "its bytes do not fill its shape")
        values = raw.values != 0 if member.dtype == bool else raw.values.view(member.dtype)
        return RaggedColumn.of(np.require(values, requirements=["A", "W"]), shapes)

    def _inflated(self, strings: Column) -> RaggedColumn:
        member, pieces, whole = self.member, [], np.zeros(strings.rows, bool)
        limit = (
            math.prod(known_sizes(member.shape)) * member.dtype.itemsize
            if member.is_static
            else MAX_RECORD_BYTES
        )
        for row in range(strings.rows):
            inflater = zlib.decompressobj()
            with contextlib.suppress(zlib.error):
                pieces.append(inflater.decompress(strings.row(row).data, limit + 1))
            if not inflater.eof:
                break
            whole[row] = True
        self._expect(whole, f"its zlib stream is damaged, or holds more than {limit:,} bytes")
        return strings_column(pieces)

    def _lists(self, key: str, dtype: np.dtype | str) -> list[Field]:
        inner = range(len(self.sequences) - 1)
        lengths = [Field.flat(f"{key}/ragged_row_lengths_{depth}", "int64") for depth in inner]
        return [Field.flat(f"{key}/ragged_flat_values" if lengths else key, dtype), *lengths]

    def _expect(self, good: np.ndarray, otherwise: str) -> None:
        if not good.all():
            problem = f"features.json says that {self.key!r} is {self.spec}, but {otherwise}."
            raise DataError(problem, feature=self.key, row=int(good.argmin()))

    @property
    def _has_shapes(self) -> bool:
        return self.encoding in ("bytes", "zlib") and sum(isinstance(s, Dim) for s in self.member.shape) > 1

    @cached_property
    def _specs(self) -> list[Spec]:
        """The spec of the whole, of an entry of each sequence in turn, and last of a member."""
        specs = [self.member]
        for length in reversed(self.sequences):
            specs.insert(0, grouped_spec([length], specs[0]))
        return specs


def _images(files: Column, spec: Spec) -> Column:
    if (channels := known_sizes(spec.shape)[-1]) > 0 or not files.rows:
        return _pixels(files, spec, max(channels, 1))
    own = np.array([_own_channels(files.row(row).tobytes(), row) for row in range(files.rows)])
    parts, groups = [], [np.flatnonzero(own == channels) for channels in np.unique(own)]
    for rows in groups:
        try:
            parts.append(_pixels(files.take(rows), spec, int(own[rows[0]])))
        except DataError as error:
            error.row = int(rows[error.row or 0])
            raise
    return interleave(parts, np.concatenate(groups))


def _own_channels(data: bytes, row: int) -> int:
    """How many channels TensorFlow decodes a file to, if it is not told."""
    try:
        with pillow.reading(data) as kind:
            image = pillow.opened(kind, data)
    except DataError as error:
        error.row = row
        raise
    if kind == "PNG":
        return _PNG_CHANNELS.get(data[_COLOUR_TYPE], 4 if "transparency" in image.info else 3)
    return {"1": 1, "L": 1, "RGBA": 4}.get(image.mode, 3)


def _pixels(files: Column, spec: Spec, channels: int) -> RaggedColumn:
    if spec.dtype == np.float32:  # Each value is stored as the four bytes of an RGBA pixel.
        images = ImageFiles(files).decode(4).packed()
    else:
        images = ImageFiles(files).decode(4 if channels == 2 else channels, spec.dtype).packed()
    values, shapes = images.values.view(spec.dtype), images.shapes.copy()
    shapes[:, -1] = channels
    return RaggedColumn.of(values.reshape(-1, 4)[:, ::3].reshape(-1) if channels == 2 else values, shapes)


def _stand_in(dtype: np.dtype) -> object:
    """What TensorFlow Datasets gives for an optional tensor that is absent."""
    if dtype.kind in "iuf":
        return (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).min
    return False if dtype.kind == "b" else b""
