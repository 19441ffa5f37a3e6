"""The ops behind `fl.random`. A value is a hash of its element's key, the draw's number and its index."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.core import buffers
from feedline.core.column import Column, DenseColumn
from feedline.core.errors import GuardError
from feedline.core.kernel import brief_kernel, inline_kernel, kernel
from feedline.core.keys import fold, unit
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.ops.common.allocation import allocated

UNIFORM, NORMAL, BERNOULLI, BETA, GAMMA, LOG_GAMMA, POISSON = range(7)
MOST_EVENTS = 1e15  # Of a Poisson draw, which is counted in a float.


@dataclass(frozen=True)
class Draw(Op):
    """Its inputs are the key, two parameters (scalars, or of the result's shape), and its unknown sizes."""

    spec: Spec
    number: int  # Of this draw among the function's.
    rule: str  # What the parameters must obey: a format that takes both.
    stored_as: ClassVar[Any] = None  # The dtype that the kernel writes, if it is not the result's.

    def sample(self, *arguments: Any) -> int:
        """Call the kernel, which gives the index of the first value whose parameters are wrong, or -1."""
        raise NotImplementedError

    def infer(self, *inputs: Node) -> Spec:
        return self.spec

    def run(self, key: Column, a: Column, b: Column, *sizes: Column) -> Column:
        rows, dtype = key.rows, self.stored_as or self.spec.dtype
        if sizes:
            shapes, traced = np.empty((rows, self.spec.rank), np.int64), iter(sizes)
            for axis, size in enumerate(self.spec.shape):
                shapes[:, axis] = size if isinstance(size, int) else next(traced).dense().values
            out = allocated(shapes, dtype)
            counts = np.ascontiguousarray(out.sizes)
        else:
            shape: Any = self.spec.shape
            out, counts = DenseColumn(buffers.empty((rows, *shape), dtype)), np.array([math.prod(shape)])
        (a_values, a_by), (b_values, b_by) = _parameter(a), _parameter(b)
        keys = np.require(key.dense().values, requirements=["C", "W"])
        wrong = self.sample(keys, self.number, counts, a_values, a_by, b_values, b_by, out.values.reshape(-1))
        if wrong >= 0:
            row = int(out.sizes.cumsum().searchsorted(wrong, "right"))
            found = a_values[(0, row, wrong)[a_by]], b_values[(0, row, wrong)[b_by]]
            raise GuardError(self.rule.format(*found), row=row)
        out.values = out.values.astype(self.spec.dtype, copy=False)
        return out


@dataclass(frozen=True)
class Integers(Draw):
    endpoint: bool
    stored_as = np.int64

    def sample(self, *arguments: Any) -> int:
        limits = np.iinfo(self.spec.dtype if self.spec.dtype.itemsize < 8 else np.int64)
        least = 0 if self.spec.dtype.kind == "u" else limits.min
        return _integers(int(not self.endpoint), least, limits.max, *arguments)


@dataclass(frozen=True)
class Reals(Draw):
    distribution: int

    def sample(self, *arguments: Any) -> int:
        return _reals(self.distribution, *arguments)


@dataclass(frozen=True)
class Skewed(Draw):
    """The rarer distributions have a kernel of their own, which most pipelines then need not compile."""

    distribution: int
    stored_as = np.float64

    def sample(self, *arguments: Any) -> int:
        return _skewed(self.distribution, *arguments)


@dataclass(frozen=True)
class Permutation(Draw):
    stored_as = np.int64

    def sample(self, keys: np.ndarray, number: int, counts: np.ndarray, *rest: Any) -> int:
        _permutations(keys, number, counts, rest[-1])
        return -1


def _parameter(column: Column) -> tuple[np.ndarray, int]:
    """Its values, and whether they are one in all (0), one for each row (1), or one for each value (2)."""
    if isinstance(column, DenseColumn) and column.values.strides == (0,):
        return column.values[:1].copy(), 0
    scalar = column.values.ndim == 1 if isinstance(column, DenseColumn) else not column.shapes.shape[1]
    return np.require(column.packed().values, requirements=["C", "W"]), 1 if scalar else 2


@kernel
def _integers(
    excluded: int, least: int, most: int, keys: np.ndarray, number: int, counts: np.ndarray, lows: np.ndarray,
    low_by: int, highs: np.ndarray, high_by: int, out: np.ndarray,
) -> int:  # fmt: skip
    at = 0
    for row in range(len(keys)):
        key, count = fold(keys[row], number), counts[min(row, len(counts) - 1)]
        run = _sharing(count, low_by, high_by)
        for first in range(0, count, run):
            low, high = _pick(lows, low_by, row, at), _pick(highs, high_by, row, at)
            if low > high or (excluded and low == high) or low < least or high - excluded > most:
                return at
            for step in range(run):
                out[np.uint64(at + step)] = low + _below(fold(key, first + step), high - low + 1 - excluded)
            at += run
    return -1


@kernel
def _reals(
    distribution: int, keys: np.ndarray, number: int, counts: np.ndarray, firsts: np.ndarray, first_by: int,
    seconds: np.ndarray, second_by: int, out: np.ndarray,
) -> int:  # fmt: skip
    at = 0
    for row in range(len(keys)):
        key, count = fold(keys[row], number), counts[min(row, len(counts) - 1)]
        run = _sharing(count, first_by, second_by)
        for first in range(0, count, run):
            a, b = _pick(firsts, first_by, row, at), _pick(seconds, second_by, row, at)
            if distribution == UNIFORM and 0 <= b - a < math.inf:
                for step in range(run):
                    to = np.uint64(at + step)
                    out[to] = a + (b - a) * unit(fold(key, first + step))
                    out[to] = a if out[to] >= b else out[to]  # Rounding can reach the end that is excluded.
            elif distribution == BERNOULLI and 0 <= a <= 1:
                for step in range(run):
                    out[np.uint64(at + step)] = unit(fold(key, first + step)) < a
            elif distribution == NORMAL and b >= 0:
                for step in range(run):
                    out[at + step] = a + b * _normal(fold(key, first + step))
            elif distribution == BETA and 0 < a < math.inf and 0 < b < math.inf:
                for step in range(run):
                    bits = fold(key, first + step)
                    odds = math.exp(_log_gamma(fold(bits, 0), b) - _log_gamma(fold(bits, 1), a))
                    out[at + step] = 1 / (1 + odds)
            else:
                return at
            at += run
    return -1


@kernel
def _skewed(
    distribution: int, keys: np.ndarray, number: int, counts: np.ndarray, firsts: np.ndarray, first_by: int,
    seconds: np.ndarray, second_by: int, out: np.ndarray,
) -> int:  # fmt: skip
    at = 0
    for row in range(len(keys)):
        key = fold(keys[row], number)
        for index in range(counts[min(row, len(counts) - 1)]):
            a, b = _pick(firsts, first_by, row, at), _pick(seconds, second_by, row, at)
            if not (0 <= a < (MOST_EVENTS if distribution == POISSON else math.inf) and b >= 0):
                return at
            if distribution == POISSON:
                out[at] = _poisson(fold(key, index), a)
            else:
                logarithm = _log_gamma(fold(key, index), a) if a else -math.inf
                out[at] = math.exp(logarithm) * b if distribution == GAMMA else logarithm
            at += 1
    return -1


@inline_kernel
def _sharing(count: int, first_by: int, second_by: int) -> int:
    """How many of a row's values in turn have the same parameters. The loops over them are vectorised."""
    return 1 if first_by == 2 or second_by == 2 else max(count, 1)


@inline_kernel
def _pick(parameters: np.ndarray, by: int, row: int, at: int) -> Any:
    return parameters[at if by == 2 else row * by]


@kernel
def _permutations(keys: np.ndarray, number: int, counts: np.ndarray, out: np.ndarray) -> None:
    at = 0
    for row in range(len(keys)):
        key, count = fold(keys[row], number), counts[min(row, len(counts) - 1)]
        for index in range(count):  # Fisher-Yates, inside out.
            other = at + _below(fold(key, index), index + 1)
            out[at + index] = out[other]
            out[other] = index
        at += count


@inline_kernel
def _below(bits: np.uint64, count: int) -> np.int64:
    """One of `count` numbers, where 0 stands for 2**64."""
    span, half = np.uint64(count), np.uint64(32)
    if span == 0:
        return np.int64(bits)
    if span >> half == 0:  # Scaling needs no division, and the chances differ by under one part in 2**32.
        return np.int64((bits >> half) * span + ((bits << half >> half) * span >> half) >> half)
    rest = bits % span
    while bits - rest > np.uint64(0) - span:  # These bits would favour the low numbers.
        bits = fold(bits, 0)
        rest = bits % span
    return np.int64(rest)


@inline_kernel
def _normal(bits: np.uint64) -> float:
    """Box and Muller's transform."""
    return math.sqrt(-2 * math.log(1 - unit(bits))) * math.cos(2 * math.pi * unit(fold(bits, 0)))


@brief_kernel
def _log_gamma(key: np.uint64, shape: float) -> float:
    """The logarithm of a gamma variate, by Marsaglia and Tsang. The variate underflows for small shapes."""
    boost = math.log(1 - unit(fold(key, 0))) / shape if shape < 1 else 0.0
    d = shape + (shape < 1) - 1 / 3
    attempt = 1
    while True:
        x = _normal(fold(key, attempt))
        root = 1 + x / math.sqrt(9 * d)
        v = root * root * root
        if v > 0 and math.log(1 - unit(fold(key, attempt + 1))) < x * x / 2 + d - d * v + d * math.log(v):
            return math.log(d * v) + boost
        attempt += 2


@brief_kernel
def _poisson(key: np.uint64, mean: float) -> float:
    """By walking up the distribution for a small mean, and otherwise by Hörmann's transformed rejection."""
    if mean < 10:
        count, left, chance = 0.0, unit(key), math.exp(-mean)
        while left >= chance > 0:
            left, count = left - chance, count + 1
            chance *= mean / count
        return count
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = 0.02483 * b - 0.059
    attempt = 0
    while True:
        u, v = unit(fold(key, attempt)) - 0.5, 1 - unit(fold(key, attempt + 1))
        attempt += 2
        edge = max(0.5 - abs(u), 1e-300)
        count = np.floor((2 * a / edge + b) * u + mean + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count >= 0 and (edge >= 0.013 or v <= edge):
            height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge / edge + b)
            if math.log(height) <= count * math.log(mean) - mean - math.lgamma(count + 1):
                return count
