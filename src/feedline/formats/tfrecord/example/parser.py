"""From a column of payloads to a column for each feature."""

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn, concatenate
from feedline.formats.grouping import blaming_owner, grouped, known_sizes, owner
from feedline.formats.tfrecord.example import diagnosis, scan, wire
from feedline.formats.tfrecord.example.bits import BLOCK, LANES, readable
from feedline.formats.tfrecord.example.field import Field
from feedline.formats.tfrecord.example.survey import not_an_example
from feedline.formats.tfrecord.example.tidy import extents, tidy

_STORED = {wire.BYTES: np.int64, wire.FLOATS: np.float32, wire.INTS: np.int64}


class _Irregular(Exception):
    """Raised with the row of a record that is malformed, or else needs tidying."""


class Parser:
    """Parses some fields of Examples or SequenceExamples. Threads can share one.

    Args:
        fields: Those to parse.
        others: If given, the only other fields that a record may have.
    """

    def __init__(self, fields: Sequence[Field], others: Collection[Field] | None = None) -> None:
        # Fields of one kind and shape are neighbours, and share an allocation: it keeps Python's part small.
        self.fields = sorted(fields, key=_form)
        self.groups = [list(group) for _, group in itertools.groupby(self.fields, _form)]
        self.closed = others is not None
        self.with_lists = self.closed or any(field.is_list for field in fields)
        self.known = [*self.fields, *(others or ())]
        keys = [field.key.encode() for field in self.known]
        self.keys = np.frombuffer(b"".join(keys) + bytes(BLOCK), np.uint8)
        self.slots = np.zeros(len(keys), scan.SLOT)
        self.slots["key_size"] = [len(key) for key in keys]
        self.slots["key"] = self.slots["key_size"].cumsum() - self.slots["key_size"]
        self.slots["section"] = [wire.LISTS if field.is_list else wire.CONTEXT for field in self.known]
        self.slots["header"] = wire.NOWHERE
        self.late_defaults = []  # The numbers of the fields whose default the kernel cannot write.
        for number, (slot, field) in enumerate(zip(self.slots, self.fields, strict=False)):
            slot["kind"] = wire.UNSET if field.is_list else field.kind
            slot["width"] = scan.SPANS if field.width is None else field.width
            if field.width == 1:
                slot["header"] = wire.SHORT_HEADER | field.kind << 16
            if field.default is not None:
                bits = _default_bits(field, field.default)
                slot["optional"], slot["default"] = True, bits or 0
                self.late_defaults += [number] * (bits is None)
        self.converted = [field for field in self.fields if field.needs_conversion]

    def __call__(self, payloads: RaggedColumn) -> dict[Field, Column]:
        """Each field's column. Raises a `DataError` with the row of a bad record."""
        try:
            return self._parse(payloads)
        except _Irregular:
            pass
        try:
            return self._parse(tidy(payloads, self.with_lists))
        except _Irregular as irregular:
            raise not_an_example(*irregular.args) from None

    def _parse(self, payloads: RaggedColumn) -> dict[Field, Column]:
        rows, data, slots = payloads.rows, readable(payloads.values), self.slots.copy()
        columns: dict[Field, Column] = {}
        spans: dict[Field, np.ndarray] = {}
        done = 0
        for group in self.groups:
            part, done = slots[done : done + len(group)], done + len(group)
            if group[0].width is None:
                spans.update(zip(group, _outputs(part["out"], (3, rows), np.int64), strict=True))
            else:
                columns.update(zip(group, _fixed_columns(group[0], part, payloads), strict=True))

        absent = np.zeros((len(self.fields), rows), bool)
        table = np.full(16 << len(slots).bit_length(), -1, np.int32)
        arguments = readable(self.keys), slots, table, absent, self.closed, self.with_lists
        row, fault = scan.scan(data, extents(payloads), *arguments)
        if fault == wire.IRREGULAR:
            raise _Irregular(row)
        if fault == scan.UNKNOWN_KEY:
            raise diagnosis.unknown_key(payloads, row, self.known)
        if fault != scan.DONE:
            raise diagnosis.unfit(payloads, row, self.fields[fault])

        if spans:
            columns |= self._varying_columns(payloads, spans, absent)
        for field in self.converted:
            if not field.is_list:
                columns[field] = field.converted(columns[field])
        for number in self.late_defaults:
            field = self.fields[number]
            if field.default is not None and absent[number].any():
                choice = np.where(absent[number], rows, np.arange(rows))
                columns[field] = concatenate([columns[field], field.default]).take(choice)
        return columns

    def _varying_columns(
        self, payloads: RaggedColumn, spans: dict[Field, np.ndarray], absent: np.ndarray
    ) -> dict[Field, Column]:
        """The columns whose sizes only the scan could tell."""
        runs = {
            field: _steps(payloads, field, each) if field.is_list else each for field, each in spans.items()
        }
        columns: dict[Field, Column] = {}
        flats, jobs = [], []
        for field, run in runs.items():
            total = int(run[0].sum())
            out = buffers.empty((1 + (field.kind == wire.BYTES), total + LANES), _STORED[field.kind])
            address = out.ctypes.data
            jobs.append((field.kind, run.ctypes.data, run.shape[1], address, address + out.strides[0]))
            flats.append(out[:, :total])
        span, job = scan.fill(readable(payloads.values), np.array(jobs, np.int64))
        if job != scan.DONE:
            field = list(runs)[job]
            raise _Irregular(owner(spans[field][0], span) if field.is_list else span)
        for (field, (counts, starts, _)), out in zip(runs.items(), flats, strict=True):
            flat = RaggedColumn(out[0], counts[:, None], starts)
            if field.kind == wire.BYTES:
                flat.values = np.arange(out.shape[1])
                flat.items = RaggedColumn(payloads.values, out[1][:, None], out[0])
            if field.is_list:
                columns[field] = _list_column(field, spans[field][0], flat, absent[self.fields.index(field)])
            else:
                flat.shapes = field.shapes(counts, field.spec.shape, "this record")
                columns[field] = flat
        return columns


def _form(field: Field) -> tuple[int, tuple[int, ...]]:
    return (wire.UNSET, ()) if field.width is None else (field.kind, known_sizes(field.spec.shape))


def _default_bits(field: Field, default: Column) -> int | None:
    """What the kernel should write for each value of an absent feature, if that gives the default."""
    values = default.values.reshape(-1)
    if not values.size:
        return 0
    if field.width is None or field.kind == wire.BYTES:
        return 0 if field.width and default.items and not default.items.sizes.any() else None
    with np.errstate(all="ignore"):
        stored = values[:1].astype(_STORED[field.kind])
    exact = stored.astype(values.dtype).tobytes() * values.size == values.tobytes()
    return stored.view(f"i{stored.itemsize}").item() if exact else None


def _outputs(addresses: np.ndarray, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array of `shape` for each of the `addresses`, which are set to point at them."""
    size = math.prod(shape)
    # The kernel may write a few values too many, and columns a power of two apart would fight for cache.
    pitch = size // 32 * 32 + 48
    block = buffers.empty((len(addresses), pitch), dtype)
    addresses[:] = block.ctypes.data + block.strides[0] * np.arange(len(addresses))
    return block[:, :size].reshape(len(addresses), *shape)


def _fixed_columns(like: Field, slots: np.ndarray, payloads: RaggedColumn) -> list[Column]:
    """Columns for the kernel to fill, for slots of one kind and static shape."""
    shape = (payloads.rows, *known_sizes(like.spec.shape))
    if like.kind != wire.BYTES:
        return list(map(DenseColumn, _outputs(slots["out"], shape, _STORED[like.kind])))
    count = math.prod(shape)
    numbers = np.arange(count).reshape(shape)
    strings = zip(
        _outputs(slots["sizes"], (count, 1), np.int64),
        _outputs(slots["out"], (count,), np.int64),
        strict=True,
    )
    return [DenseColumn(numbers, RaggedColumn(payloads.values, sizes, starts)) for sizes, starts in strings]


def _steps(payloads: RaggedColumn, field: Field, lists: np.ndarray) -> np.ndarray:
    steps = buffers.empty((3, int(lists[0].sum())), np.int64)
    row, found = scan.scan_steps(readable(payloads.values), lists, field.kind, steps)
    if found == wire.IRREGULAR:
        raise _Irregular(row)
    if found != scan.DONE:
        raise diagnosis.wrong_kind(field, wire.KIND_NAMES[found], row)
    return steps


def _list_column(field: Field, counts: np.ndarray, steps: RaggedColumn, absent: np.ndarray) -> Column:
    """A feature list's column, from the number of steps in each record and a column of all the steps."""
    spec = field.spec
    with blaming_owner(counts):
        steps.shapes = field.shapes(steps.shapes[:, 0], spec.shape[1:], "a step")
        column = field.converted(steps) if field.needs_conversion else steps
    if isinstance(spec.shape[0], int) and (wrong := np.flatnonzero((counts != spec.shape[0]) & ~absent)).size:
        raise field.mismatch(f"this record has {counts[wrong[0]]:,} steps", int(wrong[0]))
    return grouped(
        counts[:, None], column, spec.item() if spec.is_nested else spec.with_outer(spec.shape[1:])
    )
