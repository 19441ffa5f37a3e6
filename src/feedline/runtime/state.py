"""An iterator's state: an epoch, a position, and a fingerprint of the pipeline that they belong to."""

import contextlib
import hashlib
import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline.core import tree
from feedline.core.errors import StateError
from feedline.core.text import counted, listing, printable
from feedline.runtime.parts import ENDLESS
from feedline.runtime.stage import Stage

VERSION = 1
_NAMED_STAGES = 12  # A longer pipeline's other stages share one digest, which keeps a state under 1 KB.
_LABEL_LENGTH = 48
_WHOLE = range(ENDLESS)
_PASS_IT = "Pass what state_dict() gave, or what json.loads makes of its JSON."


@dataclass
class Progress:
    """What the caller has taken. Prefetched elements do not count."""

    epoch: int
    position: int = 0
    finished: bool = False


def save(stage: Stage, progress: Progress, span: range = _WHOLE) -> dict[str, Any]:
    """`progress` counts within `span`, which is recorded if it is not the whole epoch."""
    state: dict[str, Any] = {"version": VERSION, "epoch": progress.epoch, "position": progress.position}
    if span != _WHOLE:
        state["positions"] = [span.start, span.stop, span.step]
    return state | {"stages": [entry for entry, _ in _fingerprint(stage)]}


def load(stage: Stage, state: Any, span: range = _WHOLE) -> Progress:
    progress, saved_span, stages = _parse(state)
    _compare(stages, _fingerprint(stage))
    if saved_span != span:
        theirs, ours = (
            "a whole epoch" if each == _WHOLE else f"positions={each}" for each in (saved_span, span)
        )
        raise StateError(
            f"this state counts within {theirs}, and is being loaded for {ours}.",
            "Load it into an iterator over the same positions.",
        )
    if progress.position and stage.seeks_cheaply and progress.position > stage.count():
        raise StateError(
            f"this state is at position {progress.position:,}, "
            f"but an epoch has {counted(stage.count(), 'element')}.",
            "Pass what state_dict() gave, unchanged.",
        )
    return progress


def _parse(state: Any) -> tuple[Progress, range, list[str]]:
    """Checkpoint libraries may give numbers back as arrays of rank 0, and lists as tuples."""
    if not isinstance(state, Mapping):
        raise StateError(f"this is not a feedline state, but a {type(state).__name__}.", _PASS_IT)
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if (version := operator.index(state["version"])) > VERSION:
            problem = f"this state has format version {version}, and this feedline reads up to {VERSION}."
            raise StateError(problem, "Upgrade feedline.")
        epoch, position = operator.index(state["epoch"]), operator.index(state["position"])
        span = range(*state["positions"]) if "positions" in state else _WHOLE
        if (
            version == 1
            and epoch >= 0
            and 0 <= position < ENDLESS
            and isinstance(state["stages"], list | tuple)
        ):
            return Progress(epoch, position), span, [str(entry) for entry in state["stages"]]
    raise StateError(
        f"this is not a feedline state, or is a damaged one. Its keys are {listing(state)}.", _PASS_IT
    )


def _fingerprint(last: Stage) -> list[tuple[str, Stage]]:
    """An entry for each stage: `label|digest of its details|digest of its spec`."""
    if last.live:
        raise StateError(
            "a pipeline that reads a Queue has no state: its order is the order of arrival.",
            "Save the producers' progress yourself, or use fl.mix, which is deterministic.",
        )
    stages = [stage for stage in last.walk() if not stage.closes]  # Any number of ranks may resume.
    entries = []
    for stage in stages:
        specs = [
            f"{name}: {spec}"
            for name, spec in zip(tree.names(stage.spec), tree.leaves(stage.spec), strict=True)
        ]
        entries.append(
            f"{stage.label[:_LABEL_LENGTH]}|{_digest([stage.label, stage.detail()])}|{_digest(specs)}"
        )
    if rest := entries[_NAMED_STAGES:]:
        entries[_NAMED_STAGES:] = [f"{len(rest)} more stages|{_digest(rest)}|"]
    return list(zip(entries, stages, strict=False))


def _compare(saved: list[str], ours: list[tuple[str, Stage]]) -> None:
    if saved == [entry for entry, _ in ours]:
        return
    saved_labels = [printable(entry.partition("|")[0]) for entry in saved]
    our_labels = [entry.partition("|")[0] for entry, _ in ours]
    difference = f"it has {counted(len(saved), 'stage')}, and this pipeline has {len(ours)}."
    for theirs, label, (entry, stage) in zip(saved, saved_labels, ours, strict=False):
        if theirs == entry:
            continue
        if not entry.startswith(f"{label}|"):
            difference = f"it was saved with {label}, where this pipeline has {stage.label}:"
        elif label.endswith("more stages"):
            difference = "it differs in this stage or a later one:"
        elif theirs.rpartition("|")[0] != entry.rpartition("|")[0]:
            difference = f"it was saved with {stage.differs} in {stage.label}:"
        else:
            difference = f"it was saved with another spec than {stage.spec}, which is given by {stage.label}:"
        difference += f"\n  {stage.origin}"
        break
    raise StateError(
        f"this state belongs to another pipeline: {difference}",
        f"Saved:  {' > '.join(saved_labels)}\nNow:    {' > '.join(our_labels)}\n"
        "Build the pipeline as it was, or start from an epoch's beginning with set_epoch(n).",
    )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
