"""Values that a model cannot learn from: NaN, and features that never change."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import feedline as fl
from feedline.core import tree
from feedline.core.tree import Tree

_FEWEST = 8  # Fewer examples than this may well agree by chance.


def odd_values(ds: fl.Dataset, elements: Sequence[Tree]) -> Iterator[fl.FeedlineError]:
    columns = zip(*map(tree.leaves, elements), strict=True)
    for name, spec, values in zip(tree.names(ds.spec), tree.leaves(ds.spec), columns, strict=False):
        is_batch = ds.stage.batches and spec.rank
        examples = [_flat(each) for value in values for each in (value if is_batch else [value])]
        among = f"the first {len(examples):,} examples"
        if spec.dtype.kind not in "biuO":
            for what, test in (("NaN", np.isnan), ("an infinite value", np.isinf)):
                if count := sum(bool(test(each).any()) for each in examples):
                    yield fl.FeedlineError(
                        f"{name!r} has {what} in {count:,} of {among}.",
                        "`feedline inspect` tells whether the files do. If not, look for a division by zero, "
                        "or a log or root below zero.",
                    )
        if len(examples) < _FEWEST or any(not np.array_equal(each, examples[0]) for each in examples):
            continue
        distinct = set(examples[0].tolist())
        if not (is_batch and spec.dtype == bool and distinct == {True}):  # That is the mask of a full batch.
            yield fl.FeedlineError(f"{name!r} is constant: it is {_in_words(distinct)} in {among}.")


def _in_words(distinct: set[Any]) -> str:
    if len(distinct) == 1:
        return f"always {next(iter(distinct))!r:.60}"
    return "the same" if distinct else "empty"


def _flat(value: Any) -> np.ndarray:
    while isinstance(value, fl.Ragged):
        value = value.values
    return np.asarray(value, object if isinstance(value, bytes) else None).ravel()
