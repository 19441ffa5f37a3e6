"""Labels that are sorted in the source, and that reach the model still unmixed."""

import contextlib
import functools
import operator
import re
import time
from collections.abc import Iterator

import numpy as np

import feedline as fl
from feedline.core import tree
from feedline.dataset.stages.buffered import BufferedShuffle
from feedline.dataset.stages.ordering import Shuffle
from feedline.runtime.iterator import peek
from feedline.runtime.stage import Stage

_NAME = re.compile(r"label|class|target|categor|(^|/)(y|\d+|element)$", re.IGNORECASE)
_SAMPLE = 4096
_STREAMED = 200_000  # How far to look into a source that cannot be sampled from all over.
_SECONDS = 3.0  # The most to spend on one sample.


def sorted_labels(ds: fl.Dataset) -> Iterator[fl.FeedlineError]:
    """This measures the mixing, as a small buffer can be enough: it reads its blocks in a random order."""
    stages = [stage for stage in ds.stage.walk() if not stage.batches]
    labelled = [stage for stage in stages if _label(stage)]
    if not labelled or ds.stage.live or any(isinstance(stage, Shuffle) for stage in stages):
        return
    source, last = labelled[0], labelled[-1]
    shuffles = [stage for stage in stages if isinstance(stage, BufferedShuffle)]
    if any(stage not in last.walk() for stage in shuffles):
        return  # The labels have another form by the time they are shuffled.
    spread = source.is_counted and source.is_cheap() and not source.endless
    stored = _labels(
        fl.Dataset(source).shard(source.count() // _SAMPLE + 1, 0) if spread else fl.Dataset(source),
        _STREAMED,
    )
    chance = 1 - ((np.unique(stored, return_counts=True)[1] / max(len(stored), 1)) ** 2).sum()
    if chance * len(stored) < 10 or _changes(stored) > chance / 2:
        return
    if (changes := _changes(_labels(fl.Dataset(last), _SAMPLE))) > chance / 2:
        return
    if shuffles:
        cause, origin = f"{shuffles[-1].label} is too small to mix them", shuffles[-1].origin
        advice = "Shuffle the whole source instead, with no buffer: ds.shuffle()"
    else:
        cause, origin = "nothing shuffles them", source.origin
        advice = "For training, add ds.shuffle() right after the source, before any batch."
    yield fl.FeedlineError(
        f"the labels in {_label(source)!r} are sorted, and {cause}.\n"
        f"{changes:.0%} of neighbouring examples differ in label. Well mixed, {chance:.0%} would.",
        advice,
        origin=origin,
    )


def _label(stage: Stage) -> str | None:
    leaves = tree.named_leaves(stage.spec)
    return next(
        (name for name, spec in leaves if not spec.rank and spec.dtype.kind in "iub" and _NAME.search(name)),
        None,
    )


def _labels(ds: fl.Dataset, count: int) -> np.ndarray:
    leaf = tree.names(ds.spec).index(_label(ds.stage) or "")
    path = tree.flatten(ds.spec)[1].paths()[leaf]
    labels = ds.map(lambda element: functools.reduce(operator.getitem, path, element)).take(count).batch(256)
    found, deadline = [np.empty(0, np.int64)], time.monotonic() + _SECONDS
    # A bad record this far in is for `feedline verify` to find.
    with contextlib.suppress(fl.DataError), contextlib.closing(peek(labels.stage, ds.options)) as batches:
        for batch in batches:
            found.append(batch)
            if time.monotonic() > deadline:
                break
    return np.concatenate(found)


def _changes(labels: np.ndarray) -> float:
    return float((labels[1:] != labels[:-1]).mean()) if len(labels) > 1 else 1.0
