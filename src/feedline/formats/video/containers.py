"""Telling a video file that was cut short, which FFmpeg would play as far as it goes.

Most containers are a run of units that each say how long they are. What follows that run is left alone.
"""

from collections.abc import Callable
from typing import TypeAlias

# Where the unit after the one at a place starts, or None if there is no unit there.
_Step: TypeAlias = Callable[[bytes, int], int | None]

_SEGMENT = b"\x18\x53\x80\x67"
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TRANSPORT_PACKETS = (188, 0), (192, 4), (204, 0)  # Their sizes, and where each has its "G".


def is_whole(data: bytes) -> bool:
    """False if the file is shorter than its own framing says."""
    if data[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return _fits(data, 0, _after_box)
    match data[:4]:
        case b"\x1a\x45\xdf\xa3":
            return _fits(data, 0, _after_element)
        case b"RIFF":
            return _fits(data, 0, _after_chunk)
        case b"FLV\x01":
            return _fits(data, int.from_bytes(data[5:9]) + 4, _after_tag)
        case b"DKIF":
            return _fits(data, 32, lambda data, at: at + 12 + _little(data[at : at + 4]))
        case b"OggS":
            return _fits(data, 0, _after_page)
        case b"\0\0\1\xba":
            return _fits(data, 0, _after_program_packet)
        case b"GIF8":
            return _gif_ends(data)
        case b"YUV4":  # Its frames are of one size.
            first = data.find(b"\nFRAME\n") + 1
            second = data.find(b"FRAME\n", first + 1)
            return not first or second < 0 or not (len(data) - first) % (second - first)
        case b"\x30\x26\xb2\x75" if (at := data.find(_ASF_PROPERTIES, 0, 1 << 16)) > 0:
            is_live = _little(data[at + 88 : at + 89]) & 1
            return bool(is_live) or _little(data[at + 40 : at + 48]) <= len(data)
    sizes = [size for size, at in _TRANSPORT_PACKETS if data[at : 3 * size : size] == b"GGG"]
    return not (sizes and len(data) % sizes[0])


def _fits(data: bytes, at: int | None, step: _Step) -> bool:
    while at is not None and at < len(data):
        at = step(data, at)
    return at in (None, len(data))


def _little(digits: bytes) -> int:
    return int.from_bytes(digits, "little")


def _after_box(data: bytes, at: int) -> int | None:
    size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
    size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
    is_junk = at + size > len(data) and name not in (b"moov", b"moof", b"mdat")  # Some phones append it.
    return None if size < 8 or is_junk else at + size


def _after_element(data: bytes, at: int) -> int | None:
    """A live recording does not know the sizes of the outer ones, so those are entered."""
    size_at = at + 9 - data[at].bit_length()  # A number's first bit that is set tells its length.
    if size_at > at + 4:
        return None
    width = 9 - int.from_bytes(data[size_at : size_at + 1]).bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(data[size_at : size_at + width]) & unknown
    stop = size_at + width + size * (size != unknown)
    is_last = size != unknown and data[at:size_at] == _SEGMENT and stop <= len(data)
    return None if is_last else stop


def _after_chunk(data: bytes, at: int) -> int | None:
    size = _little(data[at + 4 : at + 8])
    return at + 8 + size if data.startswith(b"RIFF", at) and size != 0xFFFFFFFF else None


def _after_tag(data: bytes, at: int) -> int | None:
    return at + 15 + int.from_bytes(data[at + 1 : at + 4]) if data[at] in (8, 9, 18) else None


def _after_page(data: bytes, at: int) -> int | None:
    body = at + 27 + sum(data[at + 26 : at + 27])
    return body + sum(data[at + 27 : body]) if b"OggS".startswith(data[at : at + 4]) else None


def _after_program_packet(data: bytes, at: int) -> int | None:
    match tuple(data[at : at + 5]):
        case 0, 0, 1, 0xBA, version:
            return at + (14 + (sum(data[at + 13 : at + 14]) & 7) if version >> 6 == 1 else 12)
        case 0, 0, 1, kind, *_ if kind > 0xBA:
            return at + 6 + int.from_bytes(data[at + 4 : at + 6])
    return None


def _gif_ends(data: bytes) -> bool:
    def palette(flags_at: int) -> int:
        flags = sum(data[flags_at : flags_at + 1])
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette(10)
    while at < len(data) and data[at] in b"!,":  # An extension or a frame: blocks follow, up to an empty one.
        at += 2 if data[at] == ord("!") else 11 + palette(at + 9)
        while at < len(data) and data[at]:
            at += 1 + data[at]
        at += 1
    return at <= len(data)
