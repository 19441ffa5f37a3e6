"""Checking that weights fit the values that they weigh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feedline.core import dim
from feedline.core.column import Column
from feedline.core.errors import GuardError, ShapeError
from feedline.core.spec import Scope, Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.trace import apply, as_tensor, keep_guard, traced

_RULE = "Weights are a scalar, or have the rank of the values with each size 1 or equal to theirs."


@dataclass(frozen=True)
class CheckWeights(Op):
    takes = "bytes"

    def infer(self, weights: Node, values: Node) -> Spec:
        return weights.spec

    def run(self, weights: Column, values: Column) -> Column:
        ours, theirs = weights.shapes, values.shapes
        if (wrong := ((ours != 1) & (ours != theirs)).any(axis=1)).any():
            row = int(wrong.argmax())
            raise GuardError(_problem(ours[row].tolist(), theirs[row].tolist()), _RULE, row=row)
        return weights


@traced
def assert_broadcastable(weights: Any, values: Any) -> None:
    """Check that `weights` are a scalar, or have the rank of `values` with each size 1 or equal.

    This is stricter than NumPy, which would line weights of a lower rank up with the last axes. What the
    shapes cannot settle is checked on every element, provided that neither argument is a mere spec.

    Args:
        weights: A spec or its text, a traced tensor, or an array.
        values: Likewise. In two texts, the same name is the same size.

    Raises:
        ShapeError: With both ranks and both shapes.
    """
    scope: Scope = {}
    given = [Spec(x, scope=scope) if isinstance(x, Spec | str) else as_tensor(x) for x in (weights, values)]
    ours, theirs = (x.shape if isinstance(x, Spec) else x.spec.shape for x in given)
    if not ours:
        return
    verdicts = [{dim.equal(a, 1), dim.equal(a, b)} for a, b in zip(ours, theirs, strict=False)]
    if len(ours) != len(theirs) or {False} in verdicts:
        advice = "\nAdd the axes that are missing: weights[:, None]" if len(ours) < len(theirs) else ""
        raise ShapeError(_problem(ours, theirs), _RULE + advice)
    if not any(isinstance(x, Spec) for x in given) and not all(True in each for each in verdicts):
        keep_guard(apply(CheckWeights(), *given))


def _problem(weights: Sequence[Any], values: Sequence[Any]) -> str:
    return (
        f"weights of rank {len(weights)} and shape {list(weights)} cannot be broadcast to "
        f"values of rank {len(values)} and shape {list(values)}."
    )
