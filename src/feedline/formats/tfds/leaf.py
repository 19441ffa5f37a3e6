"""One leaf of a TFDS element, and its way from a record's flat lists to its value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.column import Column, DenseColumn, RaggedColumn, entries
from feedline.core.dim import Dim, Size
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.core.values import strings_column, to_column
from feedline.formats.example.field import Field
from feedline.formats.grouping import blaming_owner, grouped, grouped_spec
from feedline.formats.records import MAX_RECORD_BYTES
from feedline.formats.schema import Feature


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
        if (
            self.encoding != "none"
            or len(self.sequences) > 1
            or self.member.dtype == np.uint64
            or self.spec.is_nested
        ):
            return self
        if not self.spec.is_static:
            return Feature(self.spec, [])
        return Feature(self.spec, _stand_in(self.member.dtype) if self.optional else None)

    @cached_property
    def parts(self) -> list[Field]:
        """The members, then the lengths of any inner sequences. The same again for shapes, if stored."""
        if self.encoding == "none":
            return self._lists(self.key, "int64" if self.member.dtype == np.uint64 else self.member.dtype)
        if self._has_shapes:
            return self._lists(f"{self.key}/value", "bytes") + self._lists(f"{self.key}/shape", "int64")
        return self._lists(self.key, "bytes")

    def assemble(self, parts: Sequence[Column]) -> Column:
        flat, *lengths = (part.packed() for part in parts[: max(len(self.sequences), 1)])
        unit = math.prod(self.member.shape) if self.encoding == "none" and self.member.is_static else 1
        whole = self.encoding == "none" and not self.member.is_static  # Then all values are one member.
        counts = np.ones(flat.rows, np.int64) if whole else flat.sizes // max(unit, 1)  # type: ignore[type-var]
        self._expect(whole | (counts * unit == flat.sizes), "its values do not fill a whole number of them")
        levels = [*(each.sizes for each in lengths), counts]  # At each depth, how many a record has in all.
        for each, inner in zip(lengths, levels[1:], strict=True):
            self._expect(
                _totals(np.clip(each.values, -1, 1 << 32), each.sizes) == inner,
                "its row lengths do not add up",
            )
            self._expect(_totals(each.values < 0, each.sizes) == 0, "a row length is negative")
        sizes = [levels[0], *(each.values for each in lengths)]
        for depth, wanted in enumerate(self.sequences or (1,)):
            if isinstance(wanted, int):
                with blaming_owner(levels[depth - 1] if depth else np.ones_like(counts)):
                    self._expect(sizes[depth] == wanted, "this record has another number of them")

        shapes = None
        if self._has_shapes:
            shapes = parts[len(parts) // 2].packed()
            self._expect(shapes.sizes == counts * self.member.rank, "its shapes do not match its values")
        with blaming_owner(counts):
            column = self._members(flat, int(counts.sum()), shapes)
        for size, member in reversed(list(zip(sizes, self._specs[1:], strict=False))):
            column = grouped(size[:, None], column, member)
        return column

    def _members(self, flat: RaggedColumn, count: int, stored: RaggedColumn | None) -> Column:
        member, field = self.member, Field(self.key, self.member)
        if self.encoding == "image":
            column = _images(entries(flat), member)
        elif self.encoding == "none":
            values = flat.values if member.is_bytes else flat.values.view(member.dtype)
            if member.is_static:
                return DenseColumn(values.reshape(count, *member.shape), flat.items)  # type: ignore[arg-type]
            column = RaggedColumn.of(
                values, field.shapes(flat.sizes, member.shape, "this record"), flat.items
            )
        else:
            raw = (self._inflated(entries(flat)) if self.encoding == "zlib" else entries(flat)).packed()
            sizes, rest = np.divmod(raw.sizes, member.dtype.itemsize)
            self._expect(rest == 0, "its bytes are not a whole number of values")
            shapes = (
                field.shapes(sizes, member.shape, "a tensor")
                if stored is None
                else stored.values.reshape(count, member.rank)
            )
            self._expect(
                (shapes >= 0).all(axis=1) & (shapes.prod(1, float) == sizes),
                "its bytes do not fill its shape",
            )
            values = raw.values != 0 if member.dtype == bool else raw.values.view(member.dtype)
            column = RaggedColumn.of(np.require(values, requirements="AW"), shapes)
        known = np.array([-1 if isinstance(size, Dim) else size for size in member.shape], np.int64)
        if (wrong := ((column.shapes != known) & (known >= 0)).any(axis=1)).any():
            self._expect(~wrong, f"this record has the shape {column.shapes[wrong.argmax()].tolist()}")
        return column

    def _inflated(self, strings: Column) -> RaggedColumn:
        from isal import isal_zlib

        member = self.member
        limit = math.prod(member.shape) * member.dtype.itemsize if member.is_static else MAX_RECORD_BYTES
        pieces, whole = [], np.zeros(strings.rows, bool)
        for row in range(strings.rows):
            inflater = isal_zlib.decompressobj()
            try:
                pieces.append(inflater.decompress(strings.row(row).data, limit + 1))  # type: ignore[arg-type]
            except isal_zlib.error:
                break
            whole[row] = inflater.eof
            if not inflater.eof:
                break
        self._expect(whole, f"its zlib stream is damaged, or holds more than {limit:,} bytes")
        return strings_column(pieces)

    def _lists(self, key: str, dtype: np.dtype | str) -> list[Field]:
        depth = len(self.sequences)
        keys = (
            [key]
            if depth < 2
            else [f"{key}/ragged_flat_values", *(f"{key}/ragged_row_lengths_{n}" for n in range(depth - 1))]
        )
        specs = [Spec(dtype if key is keys[0] else "int64", [None]) for key in keys]
        default = (
            [_stand_in(np.dtype("u8"))] * math.prod(self.member.shape)
            if self.optional and self.spec.is_static and self.encoding == "none"
            else []
        )  # type: ignore[operator]
        return [Field(key, spec, to_column([default], spec)) for key, spec in zip(keys, specs, strict=True)]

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


def _images(files: Column, spec: Spec) -> RaggedColumn:
    from feedline.formats.images.files import MAX_PIXELS, ImageFiles

    channels = spec.shape[-1]
    is_float = spec.dtype == np.float32  # Each value is then stored as the four bytes of an RGBA pixel.
    images = (
        ImageFiles(files, MAX_PIXELS)
        .decode(4 if is_float or channels == 2 else channels, "uint8" if is_float else spec.dtype.name)
        .packed()
    )
    values = images.values.view(spec.dtype)
    shapes = images.shapes.copy()
    shapes[:, -1] = channels
    return RaggedColumn.of(values.reshape(-1, 4)[:, ::3].reshape(-1) if channels == 2 else values, shapes)


def _totals(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The sum of each row of values that lie back to back."""
    return np.diff(np.append(0, values.cumsum())[np.append(0, sizes.cumsum())])


def _stand_in(dtype: np.dtype) -> object:
    """What TensorFlow Datasets gives for an optional tensor that is absent."""
    if dtype.kind in "iuf":
        return (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).min
    return False if dtype.kind == "b" else b""
