"""From Arrow's arrays to columns. Numbers and strings are not copied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedline.core.column import Column, DenseColumn, RaggedColumn
from feedline.core.errors import GuardError
from feedline.core.memory import read_only
from feedline.core.spec import Spec
from feedline.core.values import empty_column
from feedline.formats.arrow.kinds import Path, dtype_of, is_list, is_text, is_time, is_view, nodes, stored
from feedline.formats.fitting import cast, filled, shaped
from feedline.formats.grouping import blaming_owner
from feedline.formats.reading.columns import Foreign
from feedline.formats.selection import Leaf


@dataclass(frozen=True)
class Values(Foreign):
    """What lies at `path` within an array. Times are given in the unit of `type`."""

    array: Any
    path: Path = ()
    type: Any = None
    is_file: bool = False
    as_text: bool = False

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "Values":
        return replace(self, array=self.array[rows])

    def column(self, leaf: Leaf) -> Column:
        return self._column(self.array, self.path, leaf.spec, leaf.default, leaf.is_declared)

    def _column(self, array: Any, path: Path, spec: Spec, default: Column | None, rounding: bool) -> Column:
        array = plain(array)
        while path and types.is_struct(array.type):
            if self.is_file and len(path) == 1:
                _check_embedded(array)
            array, path = plain(_field(array, path[0])), path[1:]
        if array.null_count:
            with blaming_owner(present := numbers(array.is_valid())):
                known = _known_lists(array) if is_list(array.type) else array.drop_null()
                column = self._column(known, path, spec, None, rounding)
            return filled(column, present, spec, default)
        if not len(array):
            return empty_column(spec)
        if not is_list(array.type):
            single = self._single(array, spec, rounding)
            return shaped(single.ragged(), spec) if spec.rank else single
        counts, items = _lengths(array), array.flatten()
        is_flat = not spec.rank or (not spec.is_nested and spec.rank > 1 and not _has_lists(items.type, path))
        inner = Spec(spec.dtype, []) if is_flat else spec.with_outer(spec.outer[1:])
        with blaming_owner(counts):
            members = self._column(items, path, inner, None, rounding)
        if is_flat:
            return shaped(RaggedColumn.of(members.dense().values, counts, members.items), spec)
        return _listed(members, counts, spec)

    def _single(self, array: Any, spec: Spec, rounding: bool) -> DenseColumn:
        if self.as_text and not is_text(array.type):
            array = array.cast(pa.large_string())
        if types.is_decimal(array.type):  # A cast straight to floats does not round to nearest.
            array = array.cast(pa.large_string())
            array = array if spec.is_bytes else array.cast(pa.float64())
        if is_time(array.type) and array.type != self.type:
            try:
                array = array.cast(self.type)
            except pa.ArrowInvalid as error:
                raise GuardError(
                    f"a {array.type} does not fit {self.type}, as in other files: {error}"
                ) from None
        if is_text(array.type) != spec.is_bytes or dtype_of(array.type) is None:
            raise GuardError(f"expected {spec}, but got {array.type}.", row=0)
        if spec.is_bytes:
            return DenseColumn(np.arange(len(array)), strings(array))
        return DenseColumn(cast(numbers(array), spec.dtype, rounding=rounding))


def plain(array: Any) -> Any:
    """The same values, without the encoding of an extension, a dictionary or a view, and a map as a list."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if isinstance(kind, pa.DictionaryType):
        return plain(array.dictionary).take(array.indices)
    if is_view(kind) and is_text(kind):  # pyarrow can neither take nor filter those.
        return array.cast(pa.large_binary())
    if is_view(kind):  # Its own cast takes the lists to lie back to back.
        edges = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum())
        return pa.LargeListArray.from_arrays(edges, array.flatten(), mask=array.is_null())
    if isinstance(kind, pa.MapType):  # `view` gets the length of values that are all missing wrong.
        parts = {"offset": array.offset, "children": [array.values]}
        return pa.Array.from_buffers(pa.list_(kind.field(0)), len(array), array.buffers()[:2], **parts)
    return array


def gaps(array: Any) -> Iterator[bool]:
    """Whether each of the `nodes` of an array, chunked or not, has missing values."""
    import pyarrow.compute as pc

    kind = stored(array.type)
    if kind != array.type or types.is_map(kind) or (is_list(kind) and is_view(kind)):
        chunks = [plain(chunk) for chunk in getattr(array, "chunks", [array]) or [pa.nulls(0, array.type)]]
        array = pa.chunked_array(chunks)
    yield array.null_count > 0
    if types.is_struct(kind) or is_list(kind):
        for inner in array.flatten() if types.is_struct(kind) else [pc.list_flatten(array)]:
            yield from gaps(inner)
    else:
        yield from [False] * (len(list(nodes(kind))) - 1)


def numbers(array: Any) -> np.ndarray:
    """Those of an array that has no missing value."""
    data = array.buffers()[1]
    if types.is_boolean(array.type):
        bits = np.frombuffer(data, np.uint8)[array.offset // 8 :]
        first = array.offset % 8
        return np.unpackbits(bits, count=first + len(array), bitorder="little")[first:].view(bool)
    values = np.frombuffer(data, dtype_of(array.type), array.offset + len(array))[array.offset :]
    return read_only(values) if values.flags.aligned else values.copy()


def strings(array: Any) -> RaggedColumn:
    """The bytes of each string, as a column of `uint8[?]`."""
    if array.type not in (pa.string(), pa.binary(), pa.large_string()):
        array = array.cast(pa.large_binary())
    edges = _edges(array, 8 if array.type in (pa.large_string(), pa.large_binary()) else 4)
    data = read_only(np.frombuffer(array.buffers()[2] or b"", np.uint8))
    return RaggedColumn(data[edges[0] : edges[-1]], np.diff(edges)[:, None], edges[:-1] - edges[0])


def _edges(array: Any, width: int) -> np.ndarray:
    offsets = np.frombuffer(array.buffers()[1], f"i{width}", array.offset + len(array) + 1)
    return offsets[array.offset :].astype(np.int64)


def _lengths(array: Any) -> np.ndarray:
    """Of the lists that are not missing."""
    if types.is_fixed_size_list(array.type):
        return np.full(len(array) - array.null_count, array.type.list_size)
    lengths = array.value_lengths()
    return (lengths.drop_null() if array.null_count else lengths).to_numpy().astype(np.int64)


def _known_lists(array: Any) -> Any:
    """`drop_null`, whatever the items are."""
    return pa.LargeListArray.from_arrays(np.append(0, _lengths(array).cumsum()), array.flatten())


def _field(array: Any, name: str) -> Any:
    """It is missing where the struct is, and everywhere if the struct has no such field."""
    if (number := array.type.get_field_index(name)) < 0:
        return pa.nulls(len(array))
    return array.flatten()[number] if array.null_count else array.field(number)


def _has_lists(type: Any, path: Path) -> bool:
    return any(is_list(each) and own == path[: len(own)] for each, own, _ in nodes(type))


def _check_embedded(files: Any) -> None:
    data, names = _field(files, "bytes"), _field(files, "path")
    if data.null_count and (is_apart := numbers(data.is_null()) & numbers(names.is_valid())).any():
        row = int(is_apart.argmax())
        raise GuardError(
            f"the table has only the file's path, {names[row].as_py()!r}, and not its bytes.",
            "save_to_disk and push_to_hub put them in. For the paths, add '/path' to its name in features.",
            row=row,
        )


def _listed(members: Column, counts: np.ndarray, spec: Spec) -> Column:
    """The column of `spec`, whose first axis has so many members in each row."""
    if isinstance(size := spec.shape[0], int) and (wrong := counts != size).any():
        row = int(wrong.argmax())
        raise GuardError(f"expected {spec}, but got a list of {counts[row]:,}.", row=row)
    if spec.is_nested and len(spec.outer) == 1:
        return RaggedColumn.of(np.arange(members.rows), counts, members)
    if spec.is_static and not spec.is_nested:
        return DenseColumn(members.dense().values.reshape(len(counts), *spec.shape), members.items)
    sizes = [size if isinstance(size, int) else 0 for size in spec.outer[1:]]
    inner = np.full((len(counts), len(sizes)), sizes, np.int64)
    if not all(sizes):  # They were declared as unknown, but the same within a row.
        inner[counts > 0] = members.shapes[(counts.cumsum() - counts)[counts > 0]]
        if (differs := (members.shapes != inner.repeat(counts, 0)).any(axis=1)).any():
            with blaming_owner(counts):
                problem = f"expected {spec}, but its inner lists differ in length."
                raise GuardError(problem, "Write * for such an axis.", row=int(differs.argmax()))
    flat = members.values.reshape(-1) if isinstance(members, DenseColumn) else members.packed().values
    return RaggedColumn.of(flat, np.column_stack([counts, inner]), members.items)
