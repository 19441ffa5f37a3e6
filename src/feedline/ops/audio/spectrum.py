"""One kernel from samples to the logarithm of the power in each band.

Eight frames stay in the CPU's first cache from the window to the result: four are the real parts of complex
sequences, and four the imaginary ones. Quiet bands need the transform to be in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from feedline.core.column import RaggedColumn
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, read_only
from feedline.core.simd import Lanes, accumulate, join, load, routine, store
from feedline.ops.audio.fourier import POINT, plan, point_at, transform

_FRAMES = 8
_LEAST_POWER = 1e-10
_ROOT_OF_HALF = int(np.float32(0.5**0.5).view(np.int32))


class Scale(NamedTuple):
    """A result is `factor * ln(power) + offset`, and at most `depth` below its sound's greatest."""

    factor: float
    offset: float = 0.0
    depth: float = math.inf


def log_power(
    out: np.ndarray, waves: RaggedColumn, window: int, hop: int, spans: np.ndarray, weights: np.ndarray,
    scale: Scale,
) -> None:  # fmt: skip
    """Fill `out` with `[samples // hop, bands]` for each wave in turn.

    A band has `spans[band, 1]` of the `weights`, at least one, for the bins from `spans[band, 0]`.
    """
    roots, radices, order = plan(window)
    hann = (1 - roots.real) / 4  # Halved, as telling two frames apart doubles each.
    rows, edge = np.column_stack([waves.starts, waves.sizes]), np.empty((_FRAMES, window), np.float32)
    memory = np.zeros((3 * window + 1) * POINT, np.uint8)
    points = memory[-memory.ctypes.data % POINT :]  # Each is then one line of the cache.
    samples, numbers = read_only(waves.values), np.array([*scale, *[0] * _FRAMES], np.float32)
    _log_power(out, samples, rows, hop, hann, roots, radices, order, spans, weights, numbers, edge, points)


@routine
def _take(point: Lanes, sample: Lanes, stride: Lanes, weight: Lanes) -> None:
    samples = join([load(sample + stride * frame, "float32", 1) for frame in range(_FRAMES)])
    store(point, samples.astype("float64") * load(weight, "float64"))


@routine
def _power(target: Lanes, point: Lanes, mirror: Lanes) -> None:
    (a, b), (c, d) = point_at(point), point_at(mirror)
    powers = [(x * x).plus_product(y, y) for x, y in ((a + c, b - d), (b + d, a - c))]
    store(target, join(powers).astype("float32"))


def _ln(x: Lanes) -> Lanes:
    """By the exponent, and a polynomial for the rest, which is within a factor of √2 of 1."""
    exponent = (x.view("int32") - _ROOT_OF_HALF) >> 23
    rest = (x.view("int32") - (exponent << 23)).view("float32") - 1.0
    fitted = np.polynomial.Chebyshev.interpolate(lambda t: np.log1p(t) / t, 8, [0.5**0.5 - 1, 2**0.5 - 1])
    total = x.full(0, "float32", _FRAMES)
    for coefficient in fitted.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist():
        total = x.full(coefficient, "float32", _FRAMES).plus_product(total, rest)
    return (exponent.astype("float32") * math.log(2)).plus_product(total, rest)


@routine
def _filter(target: Lanes, powers: Lanes, count: Lanes, weights: Lanes) -> None:
    def add(total: Lanes, at: Lanes) -> Lanes:
        return total.plus_product(
            load(powers + at * 32, "float32", _FRAMES), load(weights + at * 4, "float32")
        )

    store(target, accumulate(count, count.full(0, "float32", _FRAMES), add))


@routine
def _give(target: Lanes, stride: Lanes, last: Lanes, band: Lanes, numbers: Lanes) -> None:
    """One band of each frame, up to the `last`. `numbers` holds the scale, and then each lane's peak."""
    power = load(band, "float32", _FRAMES)
    least = power.full(_LEAST_POWER, "float32", _FRAMES)
    ln = _ln(power.call("maxnum.v8f32", power.value, least.value)) + power * 0.0  # A NaN stays one.
    result = ln * load(numbers, "float32") + load(numbers + 4, "float32")
    store(
        numbers + 12, result.call("maxnum.v8f32", result.value, load(numbers + 12, "float32", _FRAMES).value)
    )
    for lane in range(_FRAMES):
        store(target + last.minimum(lane) * stride, result[[lane]])


@inline_kernel
def _mirror(
    edge: np.ndarray, samples: np.ndarray, start: int, length: int, first: int, hop: int, last: int
) -> None:
    """Frames from the sample `first` on, past an end of the sound. Spare ones repeat the `last`."""
    for frame in range(_FRAMES):
        for index in range(edge.shape[1]):
            at = abs(first + min(frame, last) * hop + index)
            if at >= length:
                at = length - 1 - abs(at % max(2 * length - 2, 1) - (length - 1))
            edge[frame, index] = samples[start + at]


@kernel
def _log_power(
    out: np.ndarray, samples: np.ndarray, rows: np.ndarray, hop: int, hann: np.ndarray, roots: np.ndarray,
    radices: np.ndarray, order: np.ndarray, spans: np.ndarray, weights: np.ndarray, numbers: np.ndarray,
    edge: np.ndarray, memory: np.ndarray,
) -> None:  # fmt: skip
    size, bands, points, done = len(hann), len(spans), address_of(memory), 0
    powers = points + 2 * size * POINT
    for row in range(len(rows)):
        start, length = rows[row, 0], rows[row, 1]
        frames = length // hop
        for lane in range(_FRAMES):
            numbers[3 + lane] = -np.inf
        for frame in range(0, frames, _FRAMES):
            first, last = frame * hop - size // 2, min(_FRAMES, frames - frame) - 1
            source, stride = address_of(samples) + 4 * (start + first), 4 * hop
            if first < 0 or first + last * hop + size > length or last < _FRAMES - 1:
                _mirror(edge, samples, start, length, first, hop, last)
                source, stride = address_of(edge), 4 * size
            for at in range(size):
                _take(points + at * POINT, source + 4 * at, stride, address_of(hann) + 8 * at)
            transform(points, size, radices, address_of(roots))
            for at in range(size // 2 + 1):
                _power(powers + 32 * at, points + order[at] * POINT, points + order[size - at] * POINT)
            target, weight = address_of(out) + 4 * (done + frame * bands), address_of(weights)
            for band in range(bands):  # The points have served, and make room for the bands.
                _filter(points + 32 * band, powers + 32 * spans[band, 0], spans[band, 1], weight)
                weight += 4 * spans[band, 1]
            for band in range(bands):
                _give(target + 4 * band, 4 * bands, last, points + 32 * band, address_of(numbers))
        least, sound = numbers[3], out[done : done + frames * bands]
        for lane in range(_FRAMES):
            least = max(least, numbers[3 + lane])
        least -= numbers[2]
        for at in range(len(sound)):
            sound[at] = least if sound[at] < least else sound[at]
        done += len(sound)
