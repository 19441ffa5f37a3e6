"""The TensorProto messages that TensorFlow's `serialize_tensor` and `make_tensor_proto` write."""

import contextlib

import numpy as np

from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.spec import Spec, dtype_name
from feedline.core.text import counted
from feedline.core.values import strings_column
from feedline.formats.grouping import departures
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.bits import readable, word_at
from feedline.formats.tfrecord.example.tidy import extents
from feedline.formats.tfrecord.example.wire import IRREGULAR

_VARINT, _FIXED64, _STRING, _FIXED32 = 0, 1, 2, 5  # Protobuf's wire types.
# TensorFlow's number for each dtype. Then the tag of a single listed value, for tensors with no raw content.
_DTYPES = {
    "float32": (1, 5 << 3 | _FIXED32), "float64": (2, 6 << 3 | _FIXED64), "int32": (3, 7 << 3),
    "uint8": (4, 7 << 3), "int16": (5, 7 << 3), "int8": (6, 7 << 3), "bytes": (7, 8 << 3 | _STRING),
    "complex64": (8, 9 << 3 | _FIXED32), "int64": (9, 10 << 3), "bool": (10, 11 << 3),
    "bfloat16": (14, 13 << 3), "uint16": (17, 7 << 3), "complex128": (18, 12 << 3 | _FIXED64),
    "float16": (19, 13 << 3), "uint32": (22, 16 << 3), "uint64": (23, 17 << 3),
}  # fmt: skip
_NAMES = {number: name for name, (number, _) in _DTYPES.items()}
_DTYPE, _RANK, _CONTENT, _CONTENT_SIZE, _LISTED, _STRAYS, _SHAPE = range(7)  # The columns of the headers.
_FIRST_LIST, _LAST_LIST = 5, 18  # The fields that list values, each for its own dtypes.
_MOST_AXES = 32
MAX_REPEATED = 1 << 22  # A tensor may list fewer values than it has: the last one then repeats, up to here.


def describe(payload: bytes) -> Spec | None:
    """The spec of the tensor in `payload`, or None if it holds none."""
    column = strings_column([payload])
    if spec := _stated_spec(column):
        with contextlib.suppress(DataError):
            parse_tensors(column, spec)
            return spec
    return None


def parse_tensors(payloads: RaggedColumn, spec: Spec) -> RaggedColumn:
    """The tensor in each payload. Raises a `DataError` with the row of one that does not fit `spec`."""
    name = dtype_name(spec.dtype)
    headers, listed = _read(payloads, spec.rank, _DTYPES[name][1])
    if name == "float32" and payloads.rows and (headers[:, _DTYPE] == _DTYPES["bfloat16"][0]).all():
        name = "bfloat16"  # NumPy lacks it, and it is the upper half of a float32.
        headers, listed = _read(payloads, spec.rank, _DTYPES[name][1])
    _check_spec(payloads, headers, spec, _DTYPES[name][0])
    stored = np.dtype({"bfloat16": "uint16", "bool": "uint8"}.get(name, spec.dtype))
    lanes = 2 if stored.kind == "c" else 1
    sizes, shapes = _checked_sizes(headers, stored, lanes), headers[:, _SHAPE:].copy()
    is_raw = headers[:, _CONTENT_SIZE] > 0
    if (stray := (headers[:, _STRAYS] > 0) & ~is_raw).any():  # TensorFlow gives zeros in their place.
        raise DataError(f"this {name} tensor lists values of another type.", row=int(stray.argmax()))
    picks = _picks(headers[:, _LISTED] // lanes, np.where(is_raw, 0, sizes))
    if spec.is_bytes:
        starts, lengths = np.append(listed, [[0, 0]], axis=0).T.copy()
        return RaggedColumn.of(picks, shapes, RaggedColumn(payloads.values, lengths[:, None], starts))

    starts, lengths = headers[:, [_CONTENT, _CONTENT_SIZE]].T.copy()
    raw = RaggedColumn(payloads.values, lengths[:, None], starts).packed().values.view(stored)
    values = np.require(raw, requirements=["A", "W"])
    if picks.size:
        bits = np.append(listed[:, 0] != 0 if name == "bool" else listed[:, 0], [0] * lanes)
        values, from_raw = np.empty(sizes.sum(), stored), np.repeat(is_raw, sizes)
        values[from_raw] = raw
        values[~from_raw] = bits.astype(f"u{stored.itemsize // lanes}").view(stored)[picks]
    if name == "bfloat16":
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return RaggedColumn.of(values != 0 if name == "bool" else values, shapes)


def _check_spec(payloads: RaggedColumn, headers: np.ndarray, spec: Spec, dtype: int) -> None:
    shapes = headers[:, _SHAPE:]
    tied = shapes[:, [spec.shape.index(size) for size in spec.shape]]  # As in `float32[n, n]`.
    wrong = (headers[:, _DTYPE] != dtype) | (headers[:, _RANK] != spec.rank)
    wrong |= (departures(shapes, spec.shape) | (shapes != tied)).any(axis=1)
    if wrong.any():
        row = int(wrong.argmax())
        if (found := _stated_spec(payloads.take(slice(row, row + 1)))) is None:
            raise _not_a_tensor(row)
        advice = f"Write fl.parse_tensor(x, '{found}'), with ? for the sizes that vary."
        raise DataError(f"expected a serialized {spec}, but this tensor is {found}.", advice, row=row)


def _checked_sizes(headers: np.ndarray, stored: np.dtype, lanes: int) -> np.ndarray:
    """How many values each tensor has, once that is seen to agree with what it holds."""
    shapes, content, listed = headers[:, _SHAPE:], headers[:, _CONTENT_SIZE], headers[:, _LISTED] / lanes
    sizes = shapes.prod(axis=1, dtype=float)  # It cannot wrap around.
    raw_fits = (content == sizes * stored.itemsize) & (stored.kind != "O")
    list_fits = (listed % 1 == 0) & (listed <= sizes) & (sizes <= np.maximum(listed, MAX_REPEATED))
    fits = np.where(content > 0, raw_fits, list_fits) & (np.maximum(shapes, 1).prod(1, float) < 2**56)
    if not fits.all():
        row = int(fits.argmin())
        has = counted(content[row], "byte") if content[row] else counted(int(listed[row]), "value")
        raise DataError(f"this tensor has the shape {shapes[row].tolist()}, but holds {has}.", row=row)
    return sizes.astype(np.int64)


def _stated_spec(payload: RaggedColumn) -> Spec | None:
    """What the header of one payload says, if it is a tensor's."""
    try:
        (header,), _ = _read(payload, _MOST_AXES, IRREGULAR)
    except DataError:
        return None
    name, shape = _NAMES.get(header[_DTYPE]), header[_SHAPE:][: header[_RANK]]
    if name is None or header[_RANK] > _MOST_AXES or (shape < 0).any():
        return None
    return Spec("float32" if name == "bfloat16" else name, shape.tolist())


def _picks(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each value of the tensors, which listed one it is. One past the last stands for zero."""
    firsts = np.where(counts > 0, counts.cumsum() - counts, counts.sum())
    within = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.repeat(firsts, sizes) + np.minimum(within, np.repeat(np.maximum(counts - 1, 0), sizes))


def _not_a_tensor(row: int) -> DataError:
    advice = "If they are the bare values, write fl.decode_raw(x, dtype)."
    return DataError("these bytes are not a serialized tensor of a known dtype.", advice, row=row)


def _read(payloads: RaggedColumn, rank: int, value_tag: int) -> tuple[np.ndarray, np.ndarray]:
    """Each tensor's header, and for all listed values, their bits or the start and size of their bytes."""
    count = 0
    while True:
        headers, listed = np.zeros((payloads.rows, _SHAPE + rank), np.int64), np.empty((count, 2), np.int64)
        row = _scan(readable(payloads.values), extents(payloads), value_tag, headers, listed)
        if row < payloads.rows:
            raise _not_a_tensor(row)
        if (count := int(headers[:, _LISTED].sum())) <= len(listed):
            return headers, listed


@kernel
def _scan(
    data: np.ndarray, records: np.ndarray, value_tag: int, headers: np.ndarray, listed: np.ndarray
) -> int:
    """Fill in `headers` and what fits of `listed`. Returns the first malformed row."""
    found, wire_type = 0, value_tag & 7
    for row in range(records.shape[1]):
        at, stop, header = records[0, row], records[0, row] + records[1, row], headers[row]
        while at < stop:
            tag, start, at = wire.field(data, at, stop)
            if tag == IRREGULAR or (tag == 2 << 3 | _STRING and not _shape(data, start, at, header)):
                return row
            if tag == 1 << 3 | _VARINT:
                header[_DTYPE] = np.int32(wire.varint(data, start)[0])
            elif tag == 4 << 3 | _STRING:
                header[_CONTENT], header[_CONTENT_SIZE] = start, at - start
            elif tag == value_tag or tag == value_tag & ~7 | _STRING:
                more = wire_type == _STRING or start < at
                while more:
                    if wire_type == _VARINT:
                        value, end = wire.varint(data, start)
                    elif wire_type == _STRING:
                        value, end = start, at
                    else:
                        value, end = (
                            np.int64(word_at(data, start)),
                            start + (8 if wire_type == _FIXED64 else 4),
                        )
                    if end > at:
                        return row
                    if found < len(listed):
                        listed[found, 0], listed[found, 1] = value, end - start
                    header[_LISTED] += 1
                    found, start, more = found + 1, end, end < at
            elif _FIRST_LIST <= tag >> 3 <= _LAST_LIST:
                header[_STRAYS] += at - start
    return records.shape[1]


@inline_kernel
def _shape(data: np.ndarray, at: int, stop: int, header: np.ndarray) -> bool:
    """Add the axes of a TensorShapeProto to `header`. False if it is malformed, or its rank is unknown."""
    while at < stop:
        tag, inner, at = wire.field(data, at, stop)
        if tag == IRREGULAR or (tag == 3 << 3 | _VARINT and wire.varint(data, inner)[0]):
            return False
        if tag == 2 << 3 | _STRING:
            while inner < at:
                tag, start, inner = wire.field(data, inner, at)
                if tag == IRREGULAR:
                    return False
                if tag == 1 << 3 | _VARINT and _SHAPE + header[_RANK] < header.size:
                    header[_SHAPE + header[_RANK]] = wire.varint(data, start)[0]
            header[_RANK] += 1
    return True
