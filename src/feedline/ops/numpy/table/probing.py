"""Calling a function on small stand-ins, so that NumPy itself checks its arguments and tells the dtypes."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, FeedlineError, ShapeError
from feedline.core.memory import read_only
from feedline.graph.dispatch import instances
from feedline.graph.tensor import Tensor
from feedline.graph.trace import tracing
from feedline.ops.common.calls import Call

_LARGE = 64  # Longer axes are shortened, at first.
_TRIES = 64
_FILLS = ("ones", "identity", "zeros")


def probe(name: str, call: Call, inputs: Sequence[Tensor]) -> tuple[Any, list[Any]]:
    """The result for the first stand-ins that NumPy takes, and those. Raises its error if it takes none."""
    errors = []
    for sizes, fill in itertools.product(_sizes_to_try(call, inputs), _FILLS):
        values = [_stand_in(x, sizes, fill, place) for place, x in enumerate(inputs)]
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), tracing(None):
                return call(values), values
        except FeedlineError:
            raise
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            errors.append(error)
    is_static = all(x.spec.is_static for x in inputs)
    reason = errors[-len(_FILLS) if is_static else 0]  # The last try has the true sizes.
    specs = " and ".join(dict.fromkeys(str(x.spec) for x in inputs)) or "these arguments"
    raise (ArgumentError if isinstance(reason, TypeError) else ShapeError)(
        f"{name} cannot take {specs}: {reason}"
    )


def _sizes_to_try(call: Call, inputs: Sequence[Tensor]) -> Iterator[dict[Size, int]]:
    """A number for each unknown size. One that fits is likely to be among the call's own numbers."""
    sizes = list(dict.fromkeys(size for x in inputs for size in x.spec.shape))
    unknown = [size for size in sizes if isinstance(size, Dim)]
    fixed = [size for size in sizes if isinstance(size, int)]
    if large := [size for size in sorted(fixed) if size > _LARGE]:
        yield dict.fromkeys(unknown, 3) | {size: _LARGE + 8 * at for at, size in enumerate(large, 1)}
    numbers = list(_numbers(call))
    likely = list(dict.fromkeys([3, *fixed, *sorted(numbers, reverse=True)[:8], 8, 2, 1]))
    alike = [(size,) * len(unknown) for size in likely]
    choices = itertools.chain(alike, itertools.islice(itertools.product(likely, repeat=len(unknown)), _TRIES))
    for choice in dict.fromkeys(choices):
        yield dict(zip(unknown, choice, strict=True))


def _numbers(call: Call) -> Iterator[int]:
    """The lengths of the constant arguments, and the least that would hold them as indices."""
    for value in instances(np.ndarray | np.integer | list | range | int, (call.args, call.kwargs)):
        array = np.array(value, object)
        whole = [abs(int(each)) for each in array.flat[:1024] if isinstance(each, int | np.integer)]
        yield from (size for size in (*array.shape, max(whole, default=0) + 1) if size <= 1 << 20)


def _stand_in(x: Tensor, sizes: dict[Size, int], fill: str, place: int) -> Any:
    """The identity's kin are a rising vector, and scalars that rise with their `place`: sizes come last."""
    shape: Any = [sizes.get(size, size) for size in x.spec.shape]
    if x.spec.is_bytes:
        return np.full(shape, b"a", object)[()]
    array = np.full(shape, fill == "ones", x.dtype)
    if fill == "identity":
        array[...] = np.eye(*shape[-2:]) if x.ndim > 1 else np.arange(shape[0]) if x.ndim else 3 + place
    return array.item() if x.weak else read_only(array)[()]
