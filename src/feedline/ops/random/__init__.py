"""`fl.random`: draws inside `map`, with the arguments of NumPy's `Generator`.

Each element gets its own, which depend on the stage's seed, the epoch and the element's position alone.
Parameters and sizes may be traced. On real arrays, each call draws afresh unless it is given a `seed`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError, GuardError, ShapeError
from feedline.core.spec import Spec, as_dtype, kind_of
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_dim, expect
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, next_draw, traced
from feedline.ops.common.checks import as_axis, as_sequence, given_at_most, plain_size
from feedline.ops.numpy.arranging import broadcast_to
from feedline.ops.random import draws
from feedline.ops.window.axes import Axis
from feedline.ops.window.building import move

__all__ = [
    "bernoulli", "beta", "choice", "dirichlet", "exponential", "gamma", "integers", "lognormal", "normal",
    "permutation", "poisson", "uniform",
]  # fmt: skip


@traced
def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Any = None, *, dtype: Any = None, seed: int | None = None
) -> Any:
    """Floats from `low` up to, but without, `high`.

    Args:
        low: The least value.
        high: The end of the range.
        size: The result's shape. By default it is that of the parameters, broadcast.
        dtype: float32 or float64. By default it is float64, and one draw acts as a Python float does,
            so that `float32_image * fl.random.uniform()` stays float32.
        seed: Makes a call on real values repeatable, and changes the draws of one inside `map`.
    """
    rule = "uniform needs finite bounds with low <= high, but got low={0} and high={1}."
    return _floats(draws.UNIFORM, rule, {"low": low, "high": high}, size, dtype)


@traced
def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = None, seed: int | None = None
) -> Any:
    """Normal floats with the mean `loc` and the standard deviation `scale`. The rest is as in `uniform`."""
    rule = "normal needs a scale of at least 0, not {1}."
    return _floats(draws.NORMAL, rule, {"loc": loc, "scale": scale}, size, dtype)


@traced
def beta(a: Any, b: Any, size: Any = None, *, dtype: Any = None, seed: int | None = None) -> Any:
    """Floats from 0 to 1 with the beta distribution, as mixup uses. The rest is as in `uniform`."""
    rule = "beta needs finite parameters above 0, but got a={0} and b={1}."
    return _floats(draws.BETA, rule, {"a": a, "b": b}, size, dtype)


@traced
def lognormal(
    mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, *, dtype: Any = None, seed: int | None = None
) -> Any:
    """Floats whose logarithm is normal, with this `mean` and `sigma`. The rest is as in `uniform`."""
    rule = "lognormal needs a sigma of at least 0, not {1}."
    logarithm = _floats(draws.NORMAL, rule, {"mean": mean, "sigma": sigma}, size, dtype)
    return Tensor(np.exp(logarithm).node, logarithm.weak)  # type: ignore[attr-defined]


@traced
def gamma(
    shape: Any, scale: Any = 1.0, size: Any = None, *, dtype: Any = None, seed: int | None = None
) -> Any:
    """Floats with the gamma distribution, whose mean is `shape * scale`. The rest is as in `uniform`."""
    rule = "gamma needs a finite shape and a scale of at least 0, but got shape={0} and scale={1}."
    return _floats(draws.GAMMA, rule, {"shape": shape, "scale": scale}, size, dtype)


@traced
def exponential(scale: Any = 1.0, size: Any = None, *, dtype: Any = None, seed: int | None = None) -> Any:
    """Floats with the exponential distribution, whose mean is `scale`. The rest is as in `uniform`."""
    rule = "exponential needs a scale of at least 0, not {1}."
    return _floats(draws.GAMMA, rule, {"": 1, "scale": scale}, size, dtype)


@traced
def poisson(lam: Any = 1.0, size: Any = None, *, seed: int | None = None) -> Any:
    """Counts with the Poisson distribution, whose mean is `lam`, as int64. The rest is as in `uniform`."""
    rule = f"poisson needs a lam from 0 to {draws.MOST_EVENTS:g}, not {{0}}."
    parameters = _numbers({"lam": lam, "": 0}, np.float64)
    counts = _draw(draws.Skewed, rule, parameters, size, np.int64, draws.POISSON)
    return Tensor(counts.node, weak=size is None and not counts.ndim)


@traced
def dirichlet(alpha: Any, size: Any = None, *, seed: int | None = None) -> Any:
    """Shares that sum to 1, one for each entry of the vector `alpha`, as `float64[*size, len(alpha)]`."""
    alpha, one = _numbers({"alpha": alpha, "": 1}, np.float64)
    if alpha.ndim != 1:
        raise ShapeError(f"dirichlet needs a vector for alpha, not {alpha.spec}.")
    shape = (*_shape(() if size is None else size), alpha.shape[0])
    rule = "dirichlet needs each alpha to be finite and at least 0, not {0}."
    logs: Any = _draw(draws.Skewed, rule, [alpha, one], shape, np.float64, draws.LOG_GAMMA)
    # For a small alpha, the variates themselves would all underflow.
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min))
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1)


@traced
def bernoulli(p: Any = 0.5, size: Any = None, *, seed: int | None = None) -> Any:
    """Booleans, each true with the probability `p`. The rest is as in `uniform`."""
    rule = "bernoulli needs a probability from 0 to 1, not {0}."
    return _draw(draws.Reals, rule, _numbers({"p": p, "": 0}, np.float64), size, bool, draws.BERNOULLI)


@traced
def integers(
    low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False, *,
    seed: int | None = None,
) -> Any:  # fmt: skip
    """Equally likely integers from `low` up to `high`, or from 0 up to `low` if that is the only bound.

    `high` itself is included only with `endpoint`. The rest is as in `uniform`.
    """
    dtype, endpoint = as_dtype(dtype), arguments.flag("endpoint", endpoint)
    if dtype.kind not in "iu":
        advice = "For floats use fl.random.uniform, and for booleans fl.random.bernoulli."
        raise ArgumentError(f"integers needs an integer dtype, not {dtype}.", advice)
    bounds = {"low": 0, "high": low} if high is None else {"low": low, "high": high}
    rule = f"integers needs low <{'=' * endpoint} high, within {dtype}, but got low={{0}} and high={{1}}."
    return _draw(draws.Integers, rule, _numbers(bounds, np.int64), size, dtype, endpoint)


@traced
def permutation(x: Any, axis: int = 0, *, seed: int | None = None) -> Any:
    """The numbers below an integer `x` in a random order, or an array shuffled along `axis`."""
    if _is_count(x):
        return _draw(draws.Permutation, "", _numbers({"a": 0, "b": 0}, np.int64), x, np.int64)
    x = as_tensor(x)
    axis = as_axis(axis, x.spec)
    return x[(slice(None),) * axis + (permutation(x.shape[axis]),)]


@traced
def choice(
    a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, *, seed: int | None = None
) -> Any:
    """A random sample of an array's entries along `axis`, or of the numbers below an integer `a`.

    Args:
        a: An array or an integer.
        size: The sample's shape. By default it is one entry.
        replace: Whether an entry can be drawn more than once.
        p: Each entry's probability. They sum to 1. By default they are equal.
        axis: The axis to choose along.
        seed: As in `uniform`.
    """
    if not _is_count(a):
        a = as_tensor(a)
        axis = as_axis(axis, a.spec)
        return a[(slice(None),) * axis + (choice(a.shape[axis], size, replace, p),)]
    count, shape = as_dim(a, "the number of entries"), _shape(() if size is None else size)
    replace = arguments.flag("replace", replace) or not shape
    if p is not None:
        (p,) = _numbers({"p": p}, np.float64)
        if p.ndim != 1:
            raise ShapeError(f"choice needs a vector of probabilities, not {p.spec}.")
        p = expect(p, [count], "choice needs a probability for each entry")
        if p.node.value is not None:
            _try_now(Weighted(), p, 0.0)
    if replace:
        return integers(count, size=shape) if p is None else apply(Weighted(), p, uniform(size=shape))
    total = math.prod(shape)
    problem = "choice cannot take {0} of {1} entries without replacing them."
    taken = given_at_most(total, (total, count), problem, "Take fewer, or pass replace=True.")
    order = permutation(count) if p is None else apply(WeightedOrder(), p, uniform(size=count), taken)
    return move("choice", order, [Axis(0).take(0, taken)]).reshape(shape)


@dataclass(frozen=True)
class Weighted(Op):
    """Probabilities, and floats from 0 to 1, give the entry that each float falls on."""

    def infer(self, p: Node, floats: Node) -> Spec:
        return Spec("int64", floats.spec.shape)

    def compute(self, p: np.ndarray, floats: np.ndarray) -> np.ndarray:
        ends = _checked(p).cumsum(axis=1)
        wanted = floats.reshape(len(p), floats[0].size) * ends[:, -1:]
        found = np.zeros(wanted.shape, np.int64)
        for bit in reversed(range(p.shape[1].bit_length())):  # A binary search in every row at once.
            further = np.minimum(found + (1 << bit), p.shape[1] - 1)
            found = np.where(np.take_along_axis(ends, further - 1, 1) <= wanted, further, found)
        return found.reshape(floats.shape)


@dataclass(frozen=True)
class WeightedOrder(Op):
    """The order in which entries are drawn without replacement: that of exponential clocks ringing."""

    def infer(self, p: Node, floats: Node, needed: Node) -> Spec:
        return Spec("int64", floats.spec.shape)

    def compute(self, p: np.ndarray, floats: np.ndarray, needed: np.ndarray) -> np.ndarray:
        possible = np.count_nonzero(_checked(p), axis=1)
        if (wrong := possible < needed).any():
            row = int(wrong.argmax())
            problem = (
                f"choice cannot take {needed[row]} entries when {possible[row]} have a probability above 0."
            )
            raise GuardError(problem, row=row)
        with np.errstate(all="ignore"):
            return (-np.log1p(-floats) / p).argsort(axis=1, kind="stable")


def _checked(p: np.ndarray) -> np.ndarray:
    if (wrong := ~(abs(p.sum(axis=1) - 1) < 1e-3) | (p < 0).any(axis=1)).any():
        row = int(wrong.argmax())
        problem = f"choice needs probabilities of at least 0 that sum to 1, not {p[row]}."
        raise GuardError(problem, "Scale weights first: p = weights / weights.sum()", row=row)
    return p


def _floats(distribution: int, rule: str, parameters: dict[str, Any], size: Any, dtype: Any) -> Tensor:
    wanted = as_dtype(dtype)  # None is float64.
    if wanted not in (np.float32, np.float64):
        advice = "Convert the result with astype. For whole numbers, use fl.random.integers."
        raise ArgumentError(f"dtype must be float32 or float64, not {wanted}.", advice)
    op = draws.Skewed if distribution == draws.GAMMA else draws.Reals
    drawn = _draw(op, rule, _numbers(parameters, np.float64), size, wanted, distribution)
    return Tensor(drawn.node, weak=dtype is None and size is None and not drawn.ndim)


def _draw(op: Any, rule: str, parameters: list[Tensor], size: Any, dtype: Any, *options: Any) -> Tensor:
    shape = _shape(np.maximum(parameters[0], parameters[1]).shape if size is None else size)
    key, number = next_draw()
    if all(each.node.value is not None and each.size for each in parameters):
        firsts = [each.ravel()[0] if each.ndim else each for each in parameters]
        _try_now(op(Spec(dtype, ()), 0, rule, *options), np.uint64(0), *firsts)
    parameters = [broadcast_to(each, shape) if each.ndim else each for each in parameters]
    spec = Spec(dtype, map(plain_size, shape))
    return apply(
        op(spec, number, rule, *options), key, *parameters, *(n for n in shape if isinstance(n, Dim))
    )


def _try_now(op: Op, *constants: Any) -> None:
    """One draw while tracing finds a constant parameter that is wrong."""
    try:
        apply(op, *constants)
    except DataError as error:
        raise ArgumentError(error.problem, error.advice) from None


def _shape(size: Any) -> list[Any]:
    return [as_dim(each, "size") for each in as_sequence("size", size)]


def _numbers(parameters: dict[str, Any], dtype: Any) -> list[Tensor]:
    tensors = [as_tensor(value) for value in parameters.values()]
    for name, x in zip(parameters, tensors, strict=True):
        if kind_of(x.dtype) not in ("iu" if dtype is np.int64 else "biuf"):
            raise ArgumentError(
                f"{name} must be {'whole' if dtype is np.int64 else 'real'} numbers, not {x.spec}."
            )
        if dtype is np.int64 and x.node.value is not None and (x.node.value >= 2**63).any():
            raise ArgumentError(
                f"{name} must be below 2**63.", "For 2**63 itself, give one less, and endpoint=True."
            )
    return [x.astype(dtype) for x in tensors]


def _is_count(value: Any) -> bool:
    return isinstance(value, Dim) or not as_tensor(value).ndim
