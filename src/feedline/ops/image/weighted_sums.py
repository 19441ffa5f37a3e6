"""The vector routines of `resampling`: its two passes, in each kind of arithmetic."""

from feedline.core.kernel import Kernel
from feedline.core.simd import Lanes, accumulate, interleave, load, routine, store

ROWS = 4
LANES = 32
FRACTION = 22  # The bits that Pillow keeps of a weight, for uint8.


def _weighted_sum(source: Lanes, step: Lanes, taps: Lanes, count: Lanes, dtype: str, start: Lanes) -> Lanes:
    """If `start` is integers, the sum is in fixed point, and is then rounded and clipped as a byte."""
    first = source + step * load(taps, "int32").astype("int64")

    def add(total: Lanes, tap: Lanes) -> Lanes:
        values = load(first + step * tap, dtype, start.count).astype(start.dtype)
        weight = load(taps + 8 + tap * 4, "float32")
        if start.dtype.kind == "f":
            return total.plus_product(values, weight)
        return total + values * (weight * 2.0**FRACTION).astype("int32")

    total = accumulate(count, start, add)
    return total if start.dtype.kind == "f" else ((total + (1 << (FRACTION - 1))) >> FRACTION).clip(0, 255)


def _count_of(taps: Lanes) -> Lanes:
    return load(taps + 4, "int32").astype("int64")


def _down(dtype: str, summed_in: str) -> tuple[Kernel, Kernel]:
    """Routines that make one value, and a vector of them, in each of four rows."""

    def emit(
        lanes: int, source: Lanes, row_bytes: Lanes, taps: Lanes, tap_bytes: Lanes, last: Lanes, strip: Lanes
    ) -> None:
        zeros = source.full(0, summed_in, lanes)
        rows = [(taps + tap_bytes * row).minimum(last) for row in range(ROWS)]
        store(
            strip, interleave([_weighted_sum(source, row_bytes, t, _count_of(t), dtype, zeros) for t in rows])
        )

    return routine(emit, 1), routine(emit, LANES)


byte_down, bytes_down = _down("uint8", "float32")
float_down, floats_down = _down("float32", "float32")
integer_down, integers_down = _down("uint8", "int32")


@routine
def bytes_across(strip: Lanes, step: Lanes, taps: Lanes, count: Lanes, target: Lanes, room: Lanes) -> None:
    """Every pixel takes `count` taps, some of them idle, as a loop of one length is never mispredicted."""
    pixel = _weighted_sum(strip, step, taps, count, "float32", strip.full(0.5, "float32", 16))
    _store_rows(pixel.astype("int32").clip(0, 255).astype("uint8"), target, room)


@routine
def floats_across(strip: Lanes, step: Lanes, taps: Lanes, target: Lanes, room: Lanes) -> None:
    """No tap is idle here, as nought times infinity is not nought."""
    pixel = _weighted_sum(strip, step, taps, _count_of(taps), "float32", strip.full(0, "float32", 16))
    _store_rows(pixel, target, room)


@routine
def integers_across(strip: Lanes, step: Lanes, taps: Lanes, count: Lanes, target: Lanes, room: Lanes) -> None:
    pixel = _weighted_sum(strip, step, taps, count, "int32", strip.full(0, "int32", 16))
    _store_rows(pixel.astype("uint8"), target, room)


def _store_rows(pixel: Lanes, target: Lanes, room: Lanes) -> None:
    """Four channels go to each row. Any that the image lacks are overwritten by the next pixel."""
    rows = pixel[(ROWS * channel + row for row in range(ROWS) for channel in range(4))]
    for row in range(ROWS):
        store(target + room * row, rows[range(4 * row, 4 * row + 4)])
