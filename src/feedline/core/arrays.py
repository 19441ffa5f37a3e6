"""Whatever users hold (lists, buffers, other libraries' tensors) as NumPy arrays, with no value changed."""

import itertools
import reprlib
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.spec import BYTES, as_dtype, kind_of

_LISTS = (list, tuple, deque)
_SAME_KEYS = (
    "Dicts must be in a list, and all have the same keys. Fill those in, or keep it as text: json.dumps(x)"
)
_INEXACT = "Declare a wider dtype or, if rounding is meant, convert it yourself: np.float32(value)"


def as_array(value: Any) -> np.ndarray | None:
    """`value` as an array of a supported dtype, or None if its rows differ in shape. Text is `object`."""
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        if value.dtype == torch.bfloat16:  # NumPy has no such dtype of its own to be handed.
            return value.view(torch.int16).numpy().view(as_dtype("bfloat16"))
    kinds = _kinds_in(value)
    try:
        # NumPy's own string dtypes would drop trailing zero bytes, and spell out the numbers among the text.
        array = np.array(value, object) if kinds & {bytes, str} else np.asarray(value)
    except ValueError:
        return None
    if array.dtype.kind in "SUT":
        array = np.array(value, object)
    if array.dtype.kind in "fc" and kinds & {int, np.int64, np.uint64}:
        array = _with_exact_integers(value, array)
    if array.dtype != BYTES:
        return array.astype(as_dtype(array.dtype), copy=False)
    if all(isinstance(each, bytes | str) for each in array.flat):
        return array
    if array.ndim and all(np.iterable(each) and not isinstance(each, bytes | str) for each in array.flat):
        return None
    if kinds == {int}:
        raise ArgumentError(f"{reprlib.repr(value)} does not fit in 64 bits.", "Keep it as text: str(value)")
    _not_an_array(value)


def converted(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Python's numbers take any dtype of their kind or a wider one. A float may round, and nothing else."""
    kind = kind_of(dtype)
    if kind not in {"i": "biufc", "u": "biufc", "f": "fc", "c": "c"}.get(numbers.dtype.kind, ""):
        return None
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
        if numbers.dtype.kind in "fc":
            lost = np.isinf(cast) & ~np.isinf(numbers)
        else:  # Comparing an int64 with a float would round it first.
            lost = (cast != numbers) | (cast.real.astype(numbers.dtype) != numbers)
    if lost.any():
        advice = _INEXACT if kind in "fc" else "Declare a dtype that holds it."
        raise ArgumentError(f"{numbers[lost][0]} does not fit in {dtype}.", advice)
    return cast


def _kinds_in(value: Any) -> set[type]:
    """The types of the values in nested lists. It refuses those that NumPy would misread."""
    found: set[type] = set()
    level: Any = [value]
    for _ in range(64):  # No array has more axes, and a list may hold itself.
        kinds = set(map(type, level))
        found |= kinds
        if any(issubclass(kind, Mapping) for kind in kinds):
            _not_an_array(value, _SAME_KEYS)
        if any(hasattr(kind, "filled") for kind in kinds) and any(map(np.ma.is_masked, level)):
            raise ArgumentError(
                "a masked array would lose its mask, and its hidden values would pass for data.",
                "Fill them in: x.filled(value). To keep the mask, add a leaf: np.ma.getmaskarray(x)",
            )
        if not any(issubclass(kind, _LISTS) for kind in kinds):
            break
        lists = [each for each in level if isinstance(each, _LISTS)]
        level = lists[0] if len(lists) == 1 else list(itertools.chain.from_iterable(lists))
    return {
        bytes if issubclass(kind, bytes | str) else kind for kind in found if not issubclass(kind, _LISTS)
    }


def _with_exact_integers(value: Any, floats: np.ndarray) -> np.ndarray:
    """NumPy makes floats of integers that stand beside floats, or of which only some need `uint64`."""
    if not (abs(floats) >= 2**53).any():
        return floats
    given = np.array(value, object).ravel().tolist()
    if all(isinstance(each, int | np.integer) and each >= 0 for each in given):
        return np.array(value, np.uint64)
    for each, rounded in zip(given, floats.ravel().tolist(), strict=True):
        if isinstance(each, int | np.integer) and int(each) != rounded:
            raise ArgumentError(f"no dtype holds {each} and the numbers beside it exactly.", _INEXACT)
    return floats


def _not_an_array(
    value: Any, advice: str = "A leaf is made of numbers, booleans, bytes or strings."
) -> NoReturn:
    raise ArgumentError(f"{reprlib.repr(value)} is not an array.", advice)
