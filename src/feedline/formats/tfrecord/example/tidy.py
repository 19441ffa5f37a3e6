"""Rewriting any legal encoding of a record as a regular one, by protobuf's rules for merging."""

import numpy as np

from feedline.core import buffers
from feedline.core.column import RaggedColumn
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, copy_bytes
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.bits import readable, signed
from feedline.formats.tfrecord.example.wire import (
    BYTES,
    CONTEXT,
    FIRST,
    FLOATS,
    INTS,
    IRREGULAR,
    LISTS,
    SECOND,
    UNSET,
)

_HEADER = 6  # A tag, and a length padded to five bytes so that it can be written after its content.
_LONE_INT, _LONE_FLOAT = 0x08, 0x0D  # The tags of numbers that are not packed.


def extents(payloads: RaggedColumn) -> np.ndarray:
    """`int64[2, rows]`: the start and size of each payload, as the kernels take them."""
    return np.array([payloads.starts, payloads.shapes[:, 0]], np.int64)


def tidy(payloads: RaggedColumn, with_lists: bool) -> RaggedColumn:
    """The same records, regular. Malformed ones stay as they are. Feature lists are kept only if asked."""
    size = 2 * int(payloads.sizes.sum())
    while True:
        out, records = buffers.empty(size, np.uint8), extents(payloads)
        size = _tidy(readable(payloads.values), records, with_lists, out)
        if size <= out.size:
            return RaggedColumn(out, records[1][:, None], records[0])


@kernel
def _tidy(data: np.ndarray, records: np.ndarray, with_lists: bool, out: np.ndarray) -> int:
    """Write what fits in `out`, point `records` at it, and return the size that all of it needs."""
    to = signed(0)
    for row in range(records.shape[1]):
        at, stop = records[0, row], records[0, row] + records[1, row]
        if not 0 <= at <= stop <= data.size:
            raise IndexError("a payload lies outside its buffer")
        end = _record(data, at, stop, with_lists, out, to)
        if end == IRREGULAR:
            end = _copy(data, at, stop, out, to)
        records[0, row], records[1, row], to = to, end - to, end
    return to


# Each of these rewrites `data[at:stop]` to `out[to:]`, and returns where it ended or IRREGULAR.


@kernel
def _record(data: np.ndarray, at: int, stop: int, with_lists: bool, out: np.ndarray, to: int) -> int:
    foreign = at < stop  # A message with nothing but unknown fields is some other message.
    while at < stop:
        section, inner, at = wire.field(data, at, stop)
        if section == IRREGULAR:
            return IRREGULAR
        foreign &= section != CONTEXT and section != LISTS
        if section == CONTEXT or (section == LISTS and with_lists):
            opened, to = to, to + _HEADER
            while inner < at:
                tag, start, inner = wire.field(data, inner, at)
                if tag == FIRST:
                    to = _entry(data, start, inner, section, out, to)
                if tag == IRREGULAR or to == IRREGULAR:
                    return IRREGULAR
            _close(out, section, opened, to)
    return IRREGULAR if foreign else to


@kernel
def _entry(data: np.ndarray, at: int, stop: int, section: int, out: np.ndarray, to: int) -> int:
    key, key_end, inner = at, at, at
    while inner < stop:
        tag, start, inner = wire.field(data, inner, stop)
        if tag == IRREGULAR:
            return IRREGULAR
        if tag == FIRST:
            key, key_end = start, inner
    value = _copy(data, key, key_end, out, to + 2 * _HEADER)
    end, kind = value + _HEADER, np.int64(UNSET)
    while at < stop:
        tag, inner, at = wire.field(data, at, stop)
        if tag == SECOND and section == CONTEXT:
            end, kind = _feature(data, inner, at, out, value + _HEADER, end, kind)
        while tag == SECOND and section == LISTS and inner < at and end != IRREGULAR:
            step_tag, start, inner = wire.field(data, inner, at)
            if step_tag == IRREGULAR:
                return IRREGULAR
            if step_tag == FIRST:
                step, content = end, end + _HEADER
                end, _ = _feature(data, start, inner, out, content, content, kind)
                _close(out, step_tag, step, end)
        if end == IRREGULAR:
            return IRREGULAR
    _close(out, np.int64(FIRST), to, end)
    _close(out, np.int64(FIRST), to + _HEADER, value)
    _close(out, np.int64(SECOND), value, end)
    return end


@kernel
def _feature(
    data: np.ndarray, at: int, stop: int, out: np.ndarray, opened: int, to: int, kind: int
) -> tuple[int, int]:
    """Merge a Feature into the one of `kind` in `out[opened:to]`: the same kind adds, another replaces."""
    while at < stop:
        found, inner, at = wire.field(data, at, stop)
        if found == IRREGULAR:
            return IRREGULAR, kind
        if found not in (BYTES, FLOATS, INTS):
            continue
        if found != kind:
            kind, to = found, opened + (_HEADER if found == BYTES else 2 * _HEADER)
        while inner < at:
            tag, start, inner = wire.field(data, inner, at)
            if tag == IRREGULAR or (tag == FIRST and not _is_whole(data, kind, start, inner)):
                return IRREGULAR, kind
            if tag == FIRST and kind == BYTES:
                _close(out, tag, to, to + _HEADER + inner - start)
                to += _HEADER
            if tag == FIRST or (tag, kind) == (_LONE_INT, INTS) or (tag, kind) == (_LONE_FLOAT, FLOATS):
                to = _copy(data, start, inner, out, to)
        _close(out, kind, opened, to)
        if kind != BYTES:
            _close(out, np.int64(FIRST), opened + _HEADER, to)
    return to, kind


@inline_kernel
def _is_whole(data: np.ndarray, kind: int, at: int, stop: int) -> bool:
    """Whether a packed run ends where a value does, so that another can be joined to it."""
    if kind != INTS:
        return kind == BYTES or (stop - at) % 4 == 0
    while at < stop:
        _, at = wire.varint(data, at)
    return at == stop


@inline_kernel
def _copy(data: np.ndarray, at: int, stop: int, out: np.ndarray, to: int) -> int:
    if to + stop - at <= out.size:
        copy_bytes(address_of(out) + to, address_of(data) + at, stop - at)
    return to + stop - at


@inline_kernel
def _close(out: np.ndarray, tag: int, opened: int, end: int) -> None:
    """Write the header of the field in `out[opened:end]`."""
    if opened + _HEADER <= out.size:
        out[opened] = tag
        for index in range(5):
            out[opened + 1 + index] = (end - opened - _HEADER) >> 7 * index & 0x7F | (index < 4) << 7
