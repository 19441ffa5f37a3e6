"""From coefficients to pixels, with the integer arithmetic of libjpeg's accurate path."""

from collections.abc import Callable
from itertools import product

from feedline.core.kernel import inline_kernel
from feedline.core.simd import Lanes, interleave, join, load, read_byte, routine, store, write_int16

LANES = 16  # Lines are worked on in whole vectors, so each needs this much room after its end.
_PRECISION = 13
# What frequency f adds to each of the first four samples s: 2**13 * sqrt(2) * cos((2*s + 1) * f * pi/16).
# Some are off by one, as libjpeg's factored form rounds its constants before it sums them.
_WEIGHTS = (
    (8192, 8192, 8192, 8192),
    (11363, 9633, 6437, 2260),
    (10703, 4433, -4433, -10703),
    (9633, -2259, -11362, -6436),
    (8192, -8192, -8192, 8192),
    (6437, -11362, 2261, 9633),
    (4433, -10704, 10704, -4433),
    (2260, -6436, 9633, -11363),
)
_PAIRS = (0, 4), (2, 6), (1, 3), (5, 7)
# A file holds a block's coefficients diagonal by diagonal, going up one and down the next.
_ZIGZAG = sorted(product(range(8), repeat=2), key=lambda place: (sum(place), place[1 - sum(place) % 2]))


@routine
def inverse_dct(block: Lanes, quantisers: Lanes, target: Lanes, stride: Lanes) -> None:
    """Turn 64 coefficients into 8 rows of 8 samples, and leave the block as zeros for the next one."""
    scaled = load(block, "int16", 64) * load(quantisers, "uint8", 64).astype("int16")
    store(block, block.full(0, "int16", 64))
    rows = _transform(scaled, lambda row, column: _ZIGZAG.index((row, column)), _PRECISION - 2, 0)
    narrowed = rows.clip(-(2**15), 2**15 - 1).astype("int16")
    columns = _transform(narrowed, lambda column, row: 8 * row + column, _PRECISION + 5, 128)
    samples = columns.clip(0, 255).astype("uint8")[
        (8 * column + row for row, column in product(range(8), repeat=2))
    ]
    for row in range(8):
        store(target + stride * row, samples.view("int64")[[row]])


def _packed(parts: list[Lanes]) -> Lanes:
    """Up to four bytes in each 32-bit lane, the first lowest."""
    return parts[0] if len(parts) == 1 else parts[0] | _packed(parts[1:]) << 8


def _transform(values: Lanes, place: Callable[[int, int], int], shift: int, level: int) -> Lanes:
    """Eight inverse DCTs side by side, sample by sample. `place(frequency, which)` finds each input."""
    pairs = {pair: values[(place(each, which) for which in range(8) for each in pair)] for pair in _PAIRS}

    def part(sample: int, pair: tuple[int, int]) -> Lanes:
        return pairs[pair].dot_pairs(*(_WEIGHTS[frequency][sample] for frequency in pair))

    # The second half of the samples mirrors the first, with the odd frequencies negated.
    flat = [part(sample, (0, 4)) + ((level << shift) + (1 << (shift - 1))) for sample in range(2)]
    curved = [part(sample, (2, 6)) for sample in range(2)]
    even = [flat[0] + curved[0], flat[1] + curved[1], flat[1] - curved[1], flat[0] - curved[0]]
    odd = [part(sample, (1, 3)) + part(sample, (5, 7)) for sample in range(4)]
    return (
        join([even[at] + odd[at] for at in range(4)] + [even[at] - odd[at] for at in (3, 2, 1, 0)]) >> shift
    )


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
