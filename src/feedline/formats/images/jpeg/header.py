"""Reading the segments that come before a JPEG's scan."""

import numpy as np

from feedline.core.kernel import brief_kernel, inline_kernel
from feedline.core.simd import read_byte

# The fields of a header. Places in the file are addresses, so a header is good only while its bytes live.
HEIGHT, WIDTH = 0, 1  # Zero if the file is no JPEG, or has no frame.
SCAN, END = 2, 3  # Where the coded data starts (zero if the decoder declines the file), and the file ends.
COMPONENTS = 4
ACROSS, DOWN = 5, 6  # How many blocks of luma share a block of each chroma.
RESTART = 7  # How many units lie between restart markers, or zero.
QUANTISERS, DC_CODES, AC_CODES = 8, 11, 14  # For each component, its table.
_DEFINED = 17  # The tables by their numbers in the file: four each of quantisers, DC codes and AC codes.
# A header becomes a job for the decoder with these: the box, the channels wanted, and two addresses.
TOP, LEFT, BOX_HEIGHT, BOX_WIDTH, CHANNELS, WORK, TARGET = range(29, 36)
DAMAGED = 36  # Set by the decoder when the coded data cannot be right. libjpeg overlooks some of that.
FIELDS = 37

_BASELINE, _EXTENDED, _HUFFMAN_TABLES, _START_OF_SCAN = 0xC0, 0xC1, 0xC4, 0xDA
_QUANTISATION_TABLES, _RESTART_INTERVAL, _ADOBE, _COMMENT = 0xDB, 0xDD, 0xEE, 0xFE


@brief_kernel
def read_headers(starts: np.ndarray, sizes: np.ndarray, headers: np.ndarray) -> None:
    """Fill `headers`, which are zeros, from the files at the addresses `starts`."""
    for row in range(len(starts)):
        at, end, header = starts[row] + 2, starts[row] + sizes[row], headers[row]
        header[END] = end
        frame, usual = header[SCAN], True  # Not a literal 0, for which `_read_scan` would be compiled too.
        if at > end or _read_pair(at - 2) != 0xFFD8:
            continue
        while at + 4 <= end:
            marker, body, stop = read_byte(at + 1), at + 4, at + 2 + _read_pair(at + 2)
            if read_byte(at) != 0xFF or marker < 0xC0 or marker == 0xFF or 0xD0 <= marker <= 0xD9:
                usual &= _read_pair(at) == 0xFFFF  # Padding is legal. libjpeg steps over anything else too.
                at += 1
                continue
            if stop < body or stop > end:
                break
            if marker == _START_OF_SCAN:
                if usual and frame and _read_scan(frame, body, stop, header):
                    header[SCAN] = stop
                break
            if marker in (_HUFFMAN_TABLES, _QUANTISATION_TABLES):
                usual &= _read_tables(marker == _HUFFMAN_TABLES, body, stop, header)
            elif marker < 0xD0 and marker != 0xCC and stop - body >= 6 and not frame:
                frame = body
                header[HEIGHT], header[WIDTH] = _read_pair(body + 1), _read_pair(body + 3)
                usual &= marker <= _EXTENDED and stop - body == 6 + 3 * read_byte(body + 5)
            elif marker == _RESTART_INTERVAL and stop - body == 2:
                header[RESTART] = _read_pair(body)
            elif marker == _ADOBE and stop - body >= 12:
                usual &= read_byte(body + 11) == 1 or (frame > 0 and read_byte(frame + 5) == 1)  # YCbCr.
            else:
                usual &= 0xE0 <= marker <= 0xEF or marker == _COMMENT
            at = stop


@inline_kernel
def _read_tables(huffman: bool, at: int, stop: int, header: np.ndarray) -> bool:
    while at + 17 <= stop:
        kind, number = read_byte(at) >> 4, read_byte(at) & 15
        if number > 3 or kind > huffman:  # Quantisers of 16 bits are left to libjpeg.
            return False
        header[_DEFINED + 4 * (huffman + kind) + number] = at + 1
        size = 64
        if huffman:
            size = 16
            for length in range(1, 17):
                size += read_byte(at + length)
        if size > 16 + 256:
            return False
        at += 1 + size
    return at == stop


@inline_kernel
def _read_scan(frame: int, at: int, stop: int, header: np.ndarray) -> bool:
    """Give each component its tables. False unless the scan holds the whole of an image of the usual kind."""
    count = read_byte(frame + 5)
    if count not in (1, 3) or stop - at != 4 + 2 * count or read_byte(at) != count:
        return False
    usual = read_byte(frame) == 8 and _read_pair(stop - 3) == 63 and read_byte(stop - 1) == 0
    previous = -1
    for component in range(count):
        entry, codes = frame + 6 + 3 * component, read_byte(at + 2 + 2 * component)
        name, sampling, quantiser = read_byte(entry), read_byte(entry + 1), read_byte(entry + 2)
        # Names rise, which rules out "R", "G", "B".
        usual &= name == read_byte(at + 1 + 2 * component) and name > previous
        usual &= sampling == 0x11 or (component == 0 and sampling in (0x21, 0x22))
        usual &= quantiser < 4 and codes & 0xCC == 0
        for kind, number in enumerate((quantiser, codes >> 4, codes)):
            table = header[_DEFINED + 4 * kind + (number & 3)]
            header[QUANTISERS + 3 * kind + component] = table
            usual &= table != 0
        previous = name
    sampling = read_byte(frame + 7) if count == 3 else 0x11
    header[COMPONENTS], header[ACROSS], header[DOWN] = count, sampling >> 4, sampling & 15
    # libjpeg upsamples the very narrowest images in another way, and refuses the very largest.
    narrowest = 1 if sampling == 0x11 else 5
    return usual and 0 < header[HEIGHT] <= 65500 and narrowest <= header[WIDTH] <= 65500


@inline_kernel
def _read_pair(at: int) -> int:
    return read_byte(at) << 8 | read_byte(at + 1)
