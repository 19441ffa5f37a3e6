"""A Fourier transform of any length for kernels, of four sequences of complex float64 at once."""

import cmath
import functools
import operator
from typing import TypeAlias

import numpy as np

from feedline.core.kernel import inline_kernel
from feedline.core.simd import Lanes, load, routine, store

Point: TypeAlias = tuple[Lanes, Lanes]

POINT = 64  # The bytes of one number of each sequence: the real parts, then the imaginary ones.


@functools.lru_cache(16)
def plan(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The roots of unity, the radix of each pass, and where the passes leave each bin from 0 to `size`."""
    radices, left = [], size
    for radix in (4, *range(2, size + 1)):
        while left % radix == 0:
            radices.append(radix)
            left //= radix
    order = np.arange(size).reshape(radices).T.reshape(-1)
    return np.exp(-2j * np.pi * np.arange(size) / size), np.array(radices), np.append(order, 0)


def point_at(address: Lanes) -> Point:
    return load(address, "float64", 4), load(address + POINT // 2, "float64", 4)


def _put(address: Lanes, real: Lanes, imag: Lanes) -> None:
    store(address, real)
    store(address + POINT // 2, imag)


def _turned(real: Lanes, imag: Lanes, root: Lanes) -> Point:
    cos, sin = load(root, "float64"), load(root + 8, "float64")
    return real * cos - imag * sin, (real * sin).plus_product(imag, cos)


def _transformed(points: list[Point]) -> list[Point]:
    """The Fourier transform of 2 or 4 points, or of an odd number."""
    (a, b), *rest = points
    if len(points) == 2:
        return [(a + rest[0][0], b + rest[0][1]), (a - rest[0][0], b - rest[0][1])]
    if len(points) == 4:
        (even, (a, b)), (odd, (c, d)) = _transformed(points[::2]), _transformed(points[1::2])
        first, third = _transformed([even, odd])
        return [first, (a + d, b - c), third, (a - d, b + c)]
    pairs = [_transformed([rest[index], rest[~index]]) for index in range(len(rest) // 2)]
    low, high = [], []
    for out in range(1, len(pairs) + 1):
        roots = [cmath.exp(2j * cmath.pi * out * step / len(points)) for step in range(1, len(pairs) + 1)]
        x, y = (
            _sum([pair[0][part] * root.real for pair, root in zip(pairs, roots, strict=True)])
            for part in (0, 1)
        )
        u, v = (
            _sum([pair[1][part] * root.imag for pair, root in zip(pairs, roots, strict=True)])
            for part in (0, 1)
        )
        low.append((a + x + v, b + y - u))
        high.append((a + x - v, b + y + u))
    total = _sum([a, *(pair[0][0] for pair in pairs)]), _sum([b, *(pair[0][1] for pair in pairs)])
    return [total, *low, *reversed(high)]


def _sum(terms: list[Lanes]) -> Lanes:
    return functools.reduce(operator.add, terms)


def _butterfly(radix: int, at: Lanes, gap: Lanes, roots: Lanes, turn: Lanes) -> None:
    for index, point in enumerate(_transformed([point_at(at + gap * index) for index in range(radix)])):
        _put(at + gap * index, *(_turned(*point, roots + turn * index) if index else point))


_two, _three, _four, _five = (routine(_butterfly, radix) for radix in (2, 3, 4, 5))


@routine
def _add_turned(total: Lanes, point: Lanes, root: Lanes) -> None:
    (a, b), (c, d) = point_at(total), _turned(*point_at(point), root)
    _put(total, a + c, b + d)


@routine
def _move_turned(target: Lanes, total: Lanes, root: Lanes) -> None:
    """Leaves `total` at zero."""
    _put(target, *_turned(*point_at(total), root))
    store(total, total.full(0, "float64", 8))


@inline_kernel
def transform(points: int, size: int, radices: np.ndarray, roots: int) -> None:
    """In place, by decimation in frequency. A pass of another radix uses the zeros after the points."""
    span, spare = size, points + size * POINT
    for radix in radices:
        steps, turn = span // radix, 16 * (size // span)
        gap = steps * POINT
        for start in range(points, spare, span * POINT):
            for step in range(steps):
                at = start + step * POINT
                if radix == 4:
                    _four(at, gap, roots, step * turn)
                elif radix == 5:
                    _five(at, gap, roots, step * turn)
                elif radix == 2:
                    _two(at, gap, roots, step * turn)
                elif radix == 3:
                    _three(at, gap, roots, step * turn)
                else:
                    for out in range(radix):
                        angle = 0
                        for index in range(radix):
                            _add_turned(spare + out * POINT, at + index * gap, roots + angle * steps * turn)
                            angle += out - radix * (angle + out >= radix)
                    for out in range(radix):
                        _move_turned(at + out * gap, spare + out * POINT, roots + out * step * turn)
        span = steps
