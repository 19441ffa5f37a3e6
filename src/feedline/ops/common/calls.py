"""A call of a plain function, kept with gaps where its traced arguments go."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.dim import Dim
from feedline.graph.dispatch import instances, replaced
from feedline.graph.tensor import Tensor
from feedline.graph.trace import as_tensor


@dataclass(frozen=True)
class Gap:
    number: int


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple["Call", list[Tensor]]:
        """The call, and the tensor for each gap. Other arrays are copied in as they are now."""
        tensors: list[Tensor] = []

        def kept(value: Any) -> Any:
            if isinstance(value, np.ndarray) and not any(True for _ in instances(Dim, _objects(value))):
                return value.copy()
            x = as_tensor(value)
            if x.node.value is not None:
                return x.known().copy() if x.ndim else x.known()
            tensors.append(x)
            return Gap(len(tensors) - 1)

        return cls(function, *replaced(Tensor | Dim | np.ndarray, kept, (tuple(args), kwargs))), tensors

    def __call__(self, values: Sequence[Any], *, copies: bool = False) -> Any:
        """With `copies`, what the function writes to an array that was kept does not outlast the call."""

        def filled(arg: Any) -> Any:
            if type(arg) is Gap:
                return values[arg.number]
            if isinstance(arg, np.ndarray):
                return copy.copy(arg) if copies else arg
            return replaced(Gap | np.ndarray, filled, arg)

        args, kwargs = list(self.args), dict(self.kwargs)
        for place in self._open:
            holder: Any = args if isinstance(place, int) else kwargs
            holder[place] = filled(holder[place])
        return self.function(*args, **kwargs)

    @functools.cached_property
    def _open(self) -> list[int | str]:
        """The arguments that hold a gap or an array."""
        given: list[tuple[int | str, Any]] = [*enumerate(self.args), *self.kwargs.items()]
        return [place for place, arg in given if list(instances(Gap | np.ndarray, arg))]


def _objects(array: np.ndarray) -> list[Any]:
    """Plain NumPy makes an array of objects of `x.shape`."""
    return array.ravel().tolist() if array.dtype.hasobject else []
