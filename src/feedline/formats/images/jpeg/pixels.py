"""From coefficients to pixels, with the integer arithmetic of libjpeg's accurate path."""

from itertools import product

from feedline.core.kernel import inline_kernel
from feedline.core.simd import Lanes, interleave, load, read_byte, routine, shuffle, store, write_int16

LANES = 16  # Lines are worked on in whole vectors, so each needs this much room after its end.
_PRECISION = 13
# A file holds a block's coefficients diagonal by diagonal, going up one and down the next.
_ZIGZAG = sorted(product(range(8), repeat=2), key=lambda place: (sum(place), place[1 - sum(place) % 2]))


@routine
def inverse_dct(block: Lanes, quantisers: Lanes, target: Lanes, stride: Lanes) -> None:
    """Turn 64 coefficients into 8 rows of 8 samples, and leave the block as zeros for the next one."""
    scaled = load(block, "int16", 64) * load(quantisers, "uint8", 64).astype("int16")
    store(block, block.full(0, "int16", 64))
    rows = [scaled[(_ZIGZAG.index((row, column)) for column in range(8))] for row in range(8)]
    rows = _transform([row.astype("int32") for row in rows], _PRECISION - 2, 0)
    columns = [column.clip(0, 255) for column in _transform(_transpose(rows), _PRECISION + 5, 128)]
    samples = interleave([_packed(columns[:4]), _packed(columns[4:])])
    for row in range(8):
        store(target + stride * row, samples.view("int64")[[row]])


def _packed(parts: list[Lanes]) -> Lanes:
    """Up to four bytes in each 32-bit lane, the first lowest."""
    return parts[0] if len(parts) == 1 else parts[0] | _packed(parts[1:]) << 8


def _transform(x: list[Lanes], shift: int, level: int) -> list[Lanes]:
    """The 8-point inverse DCT of Loeffler, Ligtenberg and Moschytz, in each lane."""

    def times(lanes: Lanes, factor: float) -> Lanes:
        return lanes * round(factor * 2**_PRECISION)

    offset = (level << shift) + (1 << shift - 1)
    total, difference = ((each << _PRECISION) + offset for each in (x[0] + x[4], x[0] - x[4]))
    turned = times(x[2] + x[6], 0.541196100)
    wide, narrow = turned + times(x[2], 0.765366865), turned - times(x[6], 1.847759065)
    even = [total + wide, difference + narrow, difference - narrow, total - wide]

    shared = times(x[1] + x[3] + x[5] + x[7], 1.175875602)
    x17, x35 = times(x[1] + x[7], 0.899976223), times(x[3] + x[5], 2.562915447)
    x37, x15 = shared - times(x[3] + x[7], 1.961570560), shared - times(x[1] + x[5], 0.390180644)
    odd = [
        times(x[1], 1.501321110) - x17 + x15,
        times(x[3], 3.072711026) - x35 + x37,
        times(x[5], 2.053119869) - x35 + x15,
        times(x[7], 0.298631336) - x17 + x37,
    ]
    pairs = list(zip(even, odd, strict=True))
    return [a + b >> shift for a, b in pairs] + [a - b >> shift for a, b in reversed(pairs)]


def _transpose(rows: list[Lanes]) -> list[Lanes]:
    """Three rounds, each of which swaps one bit of the row's number with that bit of the lane's."""
    for bit in (1, 2, 4):
        rows = [
            shuffle(
                rows[row & ~bit],
                rows[row | bit],
                ((8 if lane & bit else 0) + (lane & ~bit | row & bit) for lane in range(8)),
            )
            for row in range(8)
        ]
    return rows


@inline_kernel
def upsample(near: int, far: int, count: int, both_ways: bool, sums: int, target: int) -> None:
    """Double a line of `count` chroma samples, as libjpeg's "fancy" triangle filter does.

    `near` and `far` are the two closest lines, or the same one where chroma has its full height.
    """
    for at in range(0, count, LANES):
        _blend_lines(near + at, far + at, sums + 2 + 2 * at)
    last = count - 1
    write_int16(sums, 3 * read_byte(near) + read_byte(far))
    write_int16(sums + 2 + 2 * count, 3 * read_byte(near + last) + read_byte(far + last))
    for at in range(0, count, LANES):
        _blend_neighbours(sums + 2 * at, 8 if both_ways else 4, 7 if both_ways else 8, target + 2 * at)


@routine
def _blend_lines(near: Lanes, far: Lanes, sums: Lanes) -> None:
    closer, further = (load(line, "uint8", LANES).astype("int16") for line in (near, far))
    store(sums, closer * 3 + further)


@routine
def _blend_neighbours(sums: Lanes, left_bias: Lanes, right_bias: Lanes, target: Lanes) -> None:
    before, here, after = (load(sums + 2 * at, "int16", LANES) for at in range(3))
    halves = [here * 3 + before + left_bias.astype("int16"), here * 3 + after + right_bias.astype("int16")]
    store(target, interleave([(half >> 4).astype("uint8") for half in halves]))


@inline_kernel
def colour(luma: int, blue: int, red: int, count: int, channels: int, target: int) -> None:
    """Turn a line of YCbCr into grey, RGB or RGBA."""
    for at in range(0, count, LANES):
        if channels == 3:
            _to_rgb(luma + at, blue + at, red + at, target + 3 * at)
        elif channels == 4:
            _to_rgba(luma + at, blue + at, red + at, target + 4 * at)
        else:
            _to_grey(luma + at, blue + at, red + at, target + at)


def _rgb(luma: Lanes, blue: Lanes, red: Lanes) -> list[Lanes]:
    y, cb, cr = (load(line, "uint8", LANES).astype("int32") for line in (luma, blue, red))
    cb, cr = cb - 128, cr - 128
    changes = [cr * _fixed(1.402), cb * -_fixed(0.34414) - cr * _fixed(0.71414), cb * _fixed(1.772)]
    return [(y + (change + _fixed(0.5) >> 16)).clip(0, 255) for change in changes]


@routine
def _to_rgb(luma: Lanes, blue: Lanes, red: Lanes, target: Lanes) -> None:
    pixels = _packed(_rgb(luma, blue, red)).view("uint8")
    store(target, pixels[(at for at in range(4 * LANES) if at % 4 != 3)])


@routine
def _to_rgba(luma: Lanes, blue: Lanes, red: Lanes, target: Lanes) -> None:
    store(target, _packed([*_rgb(luma, blue, red), target.full(255, "int32", LANES)]))


@routine
def _to_grey(luma: Lanes, blue: Lanes, red: Lanes, target: Lanes) -> None:
    """Pillow's grey, which is made from the clipped colours and so is not quite the luma."""
    r, g, b = _rgb(luma, blue, red)
    grey = r * _fixed(0.299) + g * _fixed(0.587) + b * _fixed(0.114) + _fixed(0.5) >> 16
    store(target, grey.astype("uint8"))


def _fixed(number: float) -> int:
    return round(number * 65536)
