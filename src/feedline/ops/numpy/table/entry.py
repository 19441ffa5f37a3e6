"""What an entry of the table is, and how a call of its function is traced."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from feedline.core import tree
from feedline.core.errors import FeedlineError
from feedline.core.spec import Spec
from feedline.core.values import spec_of
from feedline.graph.dispatch import BY_NUMPY, instances, name_of, unsupported
from feedline.graph.in_place import Memory
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, check_accepts, may_share, traced
from feedline.ops.common.calls import Call, Gap
from feedline.ops.common.checks import as_axes
from feedline.ops.numpy.table.probing import probe
from feedline.ops.numpy.table.running import ByNumpy, leaves_of

# It takes the function's own arguments, once NumPy has accepted them. It gives a list of sizes, which all the
# results have, or a tuple of such lists, one for each.
Rule: TypeAlias = Callable[..., Any]
# The call for a whole column, and the axis of rows in its results. None if each row needs its own.
Columns: TypeAlias = Callable[[Rule, Call, list[Tensor]], tuple[Call, int] | None]


@dataclass(frozen=True)
class Entry:
    rule: Rule
    columns: Columns = lambda *_: None
    takes_bytes: bool = False

    def register(self, *functions: Any) -> None:
        for function in functions:
            BY_NUMPY[function] = traced(self._form(function), views=True)

    def _form(self, function: Any) -> Callable[..., Any]:
        def form(*args: Any, **kwargs: Any) -> Any:
            kwargs.pop("overwrite_input", None)  # It only permits.
            return self._trace(function, args, kwargs)

        form.__name__ = function.__name__
        return form

    def _trace(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(function, *args[:1])
        call, inputs = Call.of(function, args, kwargs)
        for x in inputs:
            check_accepts(ByNumpy if self.takes_bytes else Op, x.spec)
        example, stand_ins = probe(name, call, inputs)
        examples = leaves_of(example)
        if inputs:
            specs = self._specs(name, args, kwargs, examples)
            given, weak = tuple(x.spec for x in inputs), tuple(x.weak for x in inputs)
            whole = self.columns(self.rule, call, inputs) or ()
            results = apply(ByNumpy(name, call, given, weak, specs, *whole), *inputs)
        else:
            results = map(as_tensor, examples)
        finished = []
        for result, real in zip(results, examples, strict=True):
            is_array = isinstance(real, np.ndarray)
            result = Tensor(Memory(result.node), weak=type(real) in (bool, int, float))
            viewed = [
                x for x, each in zip(inputs, stand_ins, strict=True) if is_array and _shares(real, each)
            ]
            finished.append(may_share(result, *viewed))
        return tree.like(example, finished) if isinstance(example, tuple) else finished[0]

    def _specs(self, name: str, args: Any, kwargs: dict[str, Any], examples: list[Any]) -> tuple[Spec, ...]:
        refusal = unsupported(f"this call of {name}", "Give its arrays by position, and its options by name.")
        try:
            shapes = self.rule(*args, **kwargs)
        except TypeError as error:
            raise error if isinstance(error, FeedlineError) else refusal from None
        shapes = shapes if isinstance(shapes, tuple) else [shapes] * len(examples)
        found = list(map(spec_of, examples))
        if list(map(len, shapes)) != [spec.rank for spec in found]:
            raise refusal
        return tuple(Spec(spec.dtype, shape) for spec, shape in zip(found, shapes, strict=True))


def along(rule: Rule, call: Call, inputs: list[Tensor], *, all_axes: bool = False) -> tuple[Call, int] | None:
    """Once its axis counts from the end, a function of one array cannot tell the axis of rows from others."""
    signature = inspect.signature(rule)
    bound = signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    given, x = bound.arguments, inputs[0]
    key = "axes" if "axes" in given else "axis"
    others = tuple(value for name, value in given.items() if name not in ("a", "q", key))
    if (
        len(inputs) > 1
        or not isinstance(given["a"], Gap)
        or not x.ndim
        or (given[key] is None and not all_axes)
    ):
        return None
    # An array might not line up with the rows, and a cast splits a sum at its buffer's edges.
    casts = "dtype" in call.kwargs or any(isinstance(arg, str) for arg in call.args)
    if casts or list(instances(np.ndarray | list | type | np.dtype, others)):
        return None
    axes = tuple(
        axis - x.ndim for axis in (range(x.ndim) if given[key] is None else as_axes(given[key], x.spec))
    )
    axis = axes[0] if given[key] is not None and not np.ndim(given[key]) else axes
    place = list(signature.parameters).index(key)
    if place < len(call.args) and signature.parameters[key].kind is not inspect.Parameter.KEYWORD_ONLY:
        call = replace(call, args=(*call.args[:place], axis, *call.args[place + 1 :]))
    else:
        call = replace(call, kwargs=call.kwargs | {key: axis})
    return call, np.ndim(given.get("q", 0))


def over(rule: Rule, call: Call, inputs: list[Tensor]) -> tuple[Call, int] | None:
    """As `along`, where no axis means all of them."""
    return along(rule, call, inputs, all_axes=True)


def stacked(rule: Rule, call: Call, inputs: list[Tensor]) -> tuple[Call, int] | None:
    """For a function that works on the last axes of its arguments, and broadcasts the others."""
    rank = inputs[0].ndim
    whole = sum(isinstance(arg, Gap) for arg in call.args) == len(inputs)
    if (
        not whole
        or not rank
        or any(x.ndim != rank for x in inputs)
        or any("ax" in key for key in call.kwargs)
    ):
        return None
    options = [arg for arg in call.args[2:] if not isinstance(arg, bool | str)]
    return None if options or any(np.ndim(arg) > rank for arg in call.args) else (call, 0)


def _shares(result: np.ndarray, given: Any) -> bool:
    return isinstance(given, np.ndarray) and np.may_share_memory(result, given)
