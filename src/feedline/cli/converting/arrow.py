"""From Arrow's batches to features. Every kind of table comes through here."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedline.cli.converting import Batch, Reading, Source
from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.formats.tfrecord.layout import Layout

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_FLOAT_DIGITS = 15  # The decimal digits that a float64 always keeps.


@contextlib.contextmanager
def opened_text(path: str, encoding: str) -> Iterator[io.TextIOWrapper]:
    """A text file, which may be compressed. Failures to decode it within the block name the file."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
            yield file
    except UnicodeError as error:
        raise DataError(
            f"this file is not {encoding.removesuffix('-sig')} text: {getattr(error, 'reason', error)}.",
            "Name its encoding, such as --encoding cp1252 or --encoding utf-16.",
            path=path,
        ) from None


def source(rows: int, batches: Iterable[pa.RecordBatch], reading: Reading, notes: dict[str, str]) -> Source:
    """The features of batches that have one schema. The fields of a struct become `column/field`."""
    features: dict[str, _Feature] = {}

    def converted() -> Iterator[Batch]:
        done = 0
        for batch in filter(len, batches):
            columns = {}
            for name, array in zip(batch.schema.names, batch.columns, strict=True):
                for key, values, levels in _leaves(name, array, [], reading.drop):
                    if key in columns:
                        raise DataError(f"two columns would be stored as {key!r}.", "Rename one of them.")
                    feature = features.setdefault(key, _Feature(key, notes))
                    columns[key] = feature.add(values, levels, done, key in reading.text)
            yield len(batch), [(features[key].layout, column) for key, column in columns.items()]
            done += len(batch)

    return Source(rows, converted(), notes)


def field_names(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    """The columns, and the fields within them."""
    for field in fields:
        yield (name := prefix + field.name)
        kind = field.type
        while _is_list(kind):
            kind = kind.value_type
        yield from field_names(kind if types.is_struct(kind) else [], f"{name}/")


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _leaves(key: str, array: Any, levels: list[Any], drop: list[str]) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each flat array of values within `array`, with the lengths of the lists around it, outermost first."""
    if key in drop:
        return
    if types.is_dictionary(array.type):
        yield from _leaves(key, array.dictionary_decode(), levels, drop)
    elif isinstance(array, pa.ExtensionArray):
        yield from _leaves(key, array.storage, levels, drop)
    elif types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{key}/{field.name}", child, levels, drop)
    elif _is_list(array.type):
        yield from _leaves(key, array.flatten(), [*levels, pc.list_value_length(array)], drop)
    else:
        yield key, array, levels


class _Feature:
    """One feature, whose spec loosens as batches come. A missing value leaves its key out of the record."""

    layout: Layout

    def __init__(self, key: str, notes: dict[str, str]) -> None:
        self.key, self.notes = key, notes
        self.missing = 0
        self.sizes: dict[int, set[int]] = {}  # By axis: the least and greatest sizes seen.

    def add(self, values: Any, levels: list[Any], first_row: int, as_text: bool) -> RaggedColumn:
        self.missing += (levels[0] if levels else values).null_count
        lengths = (levels[0].fill_null(0) if levels else values.is_valid()).to_numpy(False).astype(np.int64)
        counts = [lengths, *(level.fill_null(0).to_numpy(False) for level in levels[1:])]
        if levels and values.null_count:
            where = _row_of(pc.index(values.is_null(), True).as_py(), counts) + first_row
            self._refuse(f"has a missing value inside a list, in row {where + 1:,}", "Fill it in")
        for axis, sizes in enumerate(counts):
            seen = self.sizes.setdefault(axis, set())
            seen.update(map(int, (sizes.min(), sizes.max()) if sizes.size else ()))
            if axis and len(seen) > 1:
                self._refuse(
                    f"has inner lists of {min(seen)} and of {max(seen)} values", "Pad or flatten them"
                )
        inner = [min(self.sizes[axis], default=0) for axis in range(1, len(counts))]
        try:
            dtype, flat, strings = self._flat(values.drop_null(), as_text)
        except pa.ArrowException as error:
            self._refuse(f"is a {values.type}, which cannot be stored ({error})", "Give it another type")
        is_fixed = len(self.sizes[0]) == 1 and min(self.sizes[0]) > 0
        shape = [None, *inner] if not is_fixed else [min(self.sizes[0]), *inner] if levels else []
        layout = Layout.of(self.key, Spec(dtype, shape))
        self.layout = replace(layout, optional=self.missing > 0)
        if self.missing:
            before = self.notes.get(self.key, "").partition("missing in")[0].rstrip("; ")
            self.notes[self.key] = f"{before}; missing in {self.missing:,}, and empty there".lstrip("; ")
        shapes = np.column_stack([lengths, *(np.full_like(lengths, size) for size in inner)])
        return RaggedColumn.of(flat, shapes[:, : len(shape)], strings)

    def _flat(self, values: Any, as_text: bool) -> tuple[Any, np.ndarray, RaggedColumn | None]:
        """The dtype, and the values: numbers, or the row numbers of strings and then those strings."""
        kind, note = values.type, None
        if as_text or (types.is_decimal(kind) and kind.precision > _FLOAT_DIGITS):
            values, note = values.cast(pa.large_string()), None if as_text else f"{kind}, kept exact as text"
        elif types.is_decimal(kind):
            values = values.cast(pa.string()).cast(pa.float64())  # The direct cast does not round to nearest.
        elif types.is_date(kind):
            values, note = values.cast(pa.date32()).view(pa.int32()), "days since 1970-01-01"
        elif types.is_timestamp(kind) or types.is_time(kind) or types.is_duration(kind):
            start = " since midnight" if types.is_time(kind) else ""
            start = f" since 1970-01-01{' UTC' * bool(kind.tz)}" if types.is_timestamp(kind) else start
            values, note = (
                values.view(pa.int32() if kind.bit_width == 32 else pa.int64()),
                _UNITS[kind.unit] + start,
            )
        if note:
            self.notes.setdefault(self.key, note)
        if types.is_integer(kind := values.type) or types.is_floating(kind) or types.is_boolean(kind):
            numbers = values.to_numpy(False, writable=True)
            return numbers.dtype, numbers, None
        if types.is_nested(kind):
            self._refuse(f"is a {kind}, which a record cannot hold", "Make it a struct or a list")
        values = values.cast(pa.large_binary())
        _, offsets, data = values.buffers()
        edges = np.frombuffer(offsets or bytes(8), np.int64)[values.offset :][: len(values) + 1]
        strings = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]].copy()
        return "bytes", np.arange(len(values)), RaggedColumn.of(strings, np.diff(edges))

    def _refuse(self, problem: str, remedy: str) -> NoReturn:
        raise DataError(
            f"the column {self.key!r} {problem}.", f"{remedy}, or leave it out: --drop {self.key!r}"
        )


def _row_of(position: int, counts: list[np.ndarray]) -> int:
    for lengths in reversed(counts):
        position = int(np.searchsorted(lengths.cumsum(), position, "right"))
    return position
