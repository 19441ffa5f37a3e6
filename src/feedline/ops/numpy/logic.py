"""Comparing values and choosing between them: `where`, `clip`, `isin`, and `==` on byte strings."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.kernel import kernel
from feedline.core.memory import read_only
from feedline.graph.dispatch import IMPLEMENTATIONS
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, implements
from feedline.ops.numpy.ufuncs import Elementwise, astype, call_ufunc, elementwise, promoted, result_type

_BOOL = np.dtype(bool)


@dataclass(frozen=True)
class Where(Elementwise):
    takes = "bytes"

    def fill(self, out: np.ndarray, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        if out.size < 2048 or out.itemsize > 8:
            out[...] = np.where(condition, a, b)
            return
        # NumPy branches on each value, which is slow on a random mask. This is b ^ ((a ^ b) * condition).
        bits, a, b = (x.view(f"u{out.itemsize}") for x in (out, a, b))
        np.bitwise_xor(a, b, out=bits)
        bits *= condition
        bits ^= b


@dataclass(frozen=True)
class Clip(Elementwise):
    def fill(self, out: np.ndarray, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        np.clip(x, low, high, out=out)


@dataclass(frozen=True, eq=False)
class IsIn(Elementwise):
    members: np.ndarray

    def fill(self, out: np.ndarray, x: np.ndarray) -> None:
        # For a few members, "sort" compares with each in turn, which beats a table.
        out[...] = np.isin(x, self.members, kind="sort" if self.members.size < 10 else None)


@dataclass(frozen=True)
class _Pair(Elementwise):
    """Two item numbers as one."""

    base: int

    def fill(self, out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        np.add(a * self.base, b, out=out)


@dataclass(frozen=True)
class Equal(Elementwise):
    """`==` on byte strings."""

    takes = "bytes"

    def run(self, *columns: Column) -> Column:
        left, right = (column.items.ragged() for column in columns if column.items is not None)
        pairs = _Pair(np.dtype(np.int64), right.rows).run(*(replace(c, items=None) for c in columns))
        same = np.empty(pairs.values.shape, bool)
        _compare(pairs.values.reshape(-1), *_strings(left), *_strings(right), same.reshape(-1))
        return replace(pairs, values=same)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return IMPLEMENTATIONS[np.nonzero](condition)
    if len(choices) != 2:
        raise ArgumentError("np.where takes a condition and two choices, or a condition alone.")
    a, b = promoted("np.where", *choices)
    return elementwise(Where(a.dtype), astype(condition, bool), a, b)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ShapeError(f"np.select was given {len(condlist)} conditions and {len(choicelist)} choices.")
    result, *choices = promoted("np.select", default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    x = Tensor(as_tensor(a).node)
    low = _bound(x, min if a_min is None else a_min, np.maximum)
    high = _bound(x, max if a_max is None else a_max, np.minimum)
    if low is None or high is None:
        x = x if low is None else call_ufunc(np.maximum, x, low)
        return x if high is None else call_ufunc(np.minimum, x, high)
    if result_type(x, low, high).name == "bfloat16":  # NumPy clips these as float32, and leaves them so.
        x = astype(x, np.float32)
    x, low, high = promoted("np.clip", x, low, high)
    return elementwise(Clip(x.dtype), x, low, high)


@implements(np.equal)
def equal(a: Any, b: Any) -> Tensor:
    if as_tensor(a).spec.is_bytes or as_tensor(b).spec.is_bytes:
        return elementwise(Equal(_BOOL), *promoted("==", a, b))
    return call_ufunc(np.equal, a, b)


@implements(np.not_equal)
def not_equal(a: Any, b: Any) -> Tensor:
    if as_tensor(a).spec.is_bytes or as_tensor(b).spec.is_bytes:
        return ~elementwise(Equal(_BOOL), *promoted("!=", a, b))
    return call_ufunc(np.not_equal, a, b)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    if isinstance(test_elements, set | frozenset):
        test_elements = sorted(test_elements)
    x, members = as_tensor(element), as_tensor(test_elements)
    if members.node.value is not None and not x.spec.is_bytes:
        found = apply(IsIn(_BOOL, members.node.value), x)
    else:
        found = np.any(equal(x[..., None], members.reshape(-1)), axis=-1)
    return ~found if invert else found


def _bound(x: Tensor, bound: Any, inward: np.ufunc) -> Tensor | None:
    """A bound of `clip`. A Python int may lie beyond what the dtype holds, and then does nothing."""
    if bound is None:
        return None
    bound = as_tensor(bound)
    if bound.weak and bound.dtype.kind == "i" and x.dtype.kind in "iu" and x.dtype != np.int64:
        limits = np.iinfo(x.dtype)
        limit = limits.min if inward is np.maximum else min(limits.max, np.iinfo(np.int64).max)
        return Tensor(call_ufunc(inward, bound, limit).node, weak=True)
    return bound


def _strings(items: RaggedColumn) -> tuple[np.ndarray, np.ndarray]:
    return read_only(items.values), np.array([items.starts, items.sizes])


@kernel
def _compare(
    pairs: np.ndarray, a: np.ndarray, a_runs: np.ndarray, b: np.ndarray, b_runs: np.ndarray, same: np.ndarray
) -> None:
    for index in range(pairs.size):
        left, right = divmod(pairs[index], b_runs.shape[1])
        size, done = a_runs[1, left], 0
        if size == b_runs[1, right]:
            while done < size and a[a_runs[0, left] + done] == b[b_runs[0, right] + done]:
                done += 1
        same[index] = done == size == b_runs[1, right]
