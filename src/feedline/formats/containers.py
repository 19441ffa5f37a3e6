"""Telling a video file that was cut short, which FFmpeg would play as far as it goes."""

_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_TRANSPORT_PACKET = 188


def is_whole(data: bytes) -> bool:
    """False if the file is shorter than its own framing says."""
    if data[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return _boxes_fit(data)
    if data.startswith(_MATROSKA) and 0 < (at := data.find(_SEGMENT, 0, 256) + 4) - 4 < len(data) - 4:
        width = 9 - data[at].bit_length()  # A number's first bit that is set tells its length.
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(data[at : at + width]) & unknown
        return size == unknown or at + width + size <= len(data)
    if data.startswith(b"RIFF"):
        size = int.from_bytes(data[4:8], "little")
        return size == 0xFFFFFFFF or 8 + size <= len(data)
    is_transport_stream = data[: 3 * _TRANSPORT_PACKET : _TRANSPORT_PACKET] == b"GGG"
    return not (is_transport_stream and len(data) % _TRANSPORT_PACKET)


def _boxes_fit(data: bytes) -> bool:
    at = 0
    while at + 8 <= len(data):
        size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if size < 8 or at + size > len(data):  # Some phones append what is no box at all.
            return size < 8 or name not in (b"moov", b"moof", b"mdat")
        at += size
    return True
