"""An iterator's state: an epoch, a position, the cursors, and a fingerprint of the pipeline."""

import contextlib
import copy
import operator
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedline.core import arguments, tree
from feedline.core.errors import StateError
from feedline.core.text import counted, listing, printable
from feedline.runtime.adopting import adopted
from feedline.runtime.layout import cursors_in, laid_out
from feedline.runtime.order import ENDLESS
from feedline.runtime.readers import Cursors, Restart
from feedline.runtime.scanning import EVERYTHING
from feedline.runtime.stage import Stage, digest

VERSION = 2
_NAMED_STAGES = {1: 12, 2: 8}  # By version. The other stages share one digest, which keeps a state small.
_LABEL_LENGTH = 48
_PASS_IT = "Pass what state_dict() gave, or what json.loads makes of its JSON."


@dataclass
class Progress:
    """What the caller has taken. Prefetched elements do not count."""

    epoch: int
    position: int = 0
    finished: bool = False
    streamed: Mapping[str, bool] = field(default_factory=dict)  # See `Run`.
    origin: Cursors = field(default_factory=dict)  # Where another pipeline left this epoch, if one did.
    loaded: Cursors = field(default_factory=dict)
    restart: Restart | None = None  # Once an element has been taken.

    def of(self, epoch: int) -> "Progress":
        return Progress(epoch, streamed=self.streamed)

    def cursors(self) -> Cursors:
        return self.restart(self.position) if self.restart else self.loaded

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"loaded": self.cursors(), "restart": None}

    def __copy__(self) -> "Progress":
        return Progress(**vars(self))


def save(stage: Stage, progress: Progress, span: range = EVERYTHING) -> dict[str, Any]:
    """`progress` counts within `span`, which is recorded if it is not the whole epoch."""
    state: dict[str, Any] = {"version": VERSION, "epoch": progress.epoch, "position": progress.position}
    state["stages"] = [entry for entry, _ in _fingerprint(stage, VERSION)]
    if span != EVERYTHING:
        state["positions"] = [span.start, span.stop, span.step]
    # A source can be streamed here and not there, and would then be shuffled in another way.
    is_arranged = stage.looks_back or (stage.distributed and stage.distributed.lanes)
    streamed = {each.signature: not each.is_cheap() for each in stage.walk() if each.moves and is_arranged}
    if streamed := streamed | dict(progress.streamed):
        state["streamed"] = list(map(list, streamed.items()))
    at = [progress.epoch, span.start + span.step * progress.position]
    return copy.deepcopy(state | laid_out(stage, progress.cursors(), progress.origin, at))


def load(stage: Stage, given: Any, span: range = EVERYTHING, strict: bool = True) -> Progress:
    """`given` is a state, or a list of the states of several ranks."""
    strict = arguments.flag("strict", strict)
    version, progress, saved_span, stages = (
        _joined(given) if isinstance(given, list | tuple) else _parse(given)
    )
    ours = _fingerprint(stage, version)
    if not strict and stages != [entry for entry, _ in ours]:
        if progress.position and not progress.loaded:
            raise StateError(
                "this state does not say where its sources stood, so another pipeline cannot go on from it.",
                "Load it into the pipeline that saved it, take one element, and save the state again.",
            )
        origin = adopted(stage, progress.loaded, stages[-1])
        has_lanes = bool(stage.distributed and stage.distributed.lanes)
        return Progress(
            progress.epoch, streamed=progress.streamed, origin=origin if has_lanes else {}, loaded=origin
        )
    _compare(stages, ours)
    if strict and version == 1:
        _refuse_moved_splits(stage)
    if saved_span != span:
        theirs, here = ("a whole epoch" if s == EVERYTHING else f"positions={s}" for s in (saved_span, span))
        raise StateError(
            f"this state counts within {theirs}, and is being loaded for {here}.",
            "Load it into an iterator over the same positions.",
        )
    if progress.position and stage.is_counted and stage.is_cheap() and progress.position > stage.count():
        raise StateError(
            f"this state is at position {progress.position:,}, "
            f"but an epoch has {counted(stage.count(), 'element')}.",
            "Pass what state_dict() gave, unchanged.",
        )
    lanes = {key.partition("/")[0] for key in progress.loaded}
    progress.loaded = {k: v for k, v in progress.origin.items() if k.partition("/")[0] not in lanes} | dict(
        progress.loaded
    )
    return progress


def _joined(states: Sequence[Any]) -> tuple[int, Progress, range, list[str]]:
    """Each rank has the cursors of its own lanes."""
    if not states:
        raise StateError("this list holds no state.", _PASS_IT)
    (version, progress, span, stages), *others = map(_parse, states)
    rest = [span, stages]
    for _, other, *their_rest in others:
        if (other.epoch, other.position, their_rest) != (progress.epoch, progress.position, rest):
            raise StateError(
                f"these states are not those of one step: one is at position {progress.position:,} of epoch "
                f"{progress.epoch}, and another at {other.position:,} of epoch {other.epoch}"
                f"{', of another pipeline' * (their_rest != rest)}.",
                "Gather every rank's state_dict() at the same step.",
            )
        if stages[-1].startswith("distribute("):
            progress.loaded = {**other.loaded, **progress.loaded}
    return version, progress, span, stages


def _parse(state: Any) -> tuple[int, Progress, range, list[str]]:
    """Checkpoint libraries may give numbers back as arrays of rank 0, and lists as tuples."""
    if not isinstance(state, Mapping):
        raise StateError(f"this is not a feedline state, but a {type(state).__name__}.", _PASS_IT)
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, zlib.error):
        if (version := operator.index(state["version"])) > VERSION:
            problem = f"this state has format version {version}, and this feedline reads up to {VERSION}."
            raise StateError(problem, "Upgrade feedline.")
        epoch, position = operator.index(state["epoch"]), operator.index(state["position"])
        span = range(*state["positions"]) if "positions" in state else EVERYTHING
        streamed = {source: bool(is_streamed) for source, is_streamed in state.get("streamed", ())}
        cursors, origin = cursors_in(state, epoch, span.start + span.step * position)
        stages = state["stages"]
        if version >= 1 and epoch >= 0 and 0 <= position < ENDLESS and isinstance(stages, list | tuple):
            progress = Progress(epoch, position, False, streamed, origin, cursors)
            return version, progress, span, [str(entry) for entry in stages] or ["no stage"]
    raise StateError(
        f"this is not a feedline state, or is a damaged one. Its keys are {listing(state)}.", _PASS_IT
    )


def _refuse_moved_splits(last: Stage) -> None:
    for stage in last.walk():
        if stage.name == "split" and not stage.input.is_counted:
            raise StateError(
                "this state was saved when the split of a stream chose its members by their place in that "
                "stream. Now a record's part depends on no filter, skipping or damage, so going on could put "
                f"records that were trained on in the test set:\n  {stage.origin}",
                "To go on all the same, with the new members: load_state_dict(state, strict=False)",
            )


def _fingerprint(last: Stage, version: int) -> list[tuple[str, Stage]]:
    """An entry for each stage: `label|digest of its details|digest of its spec`."""
    if last.live:
        raise StateError(
            "a pipeline that reads a Queue has no state: its order is the order of arrival.",
            "Save the producers' progress yourself, or use fl.mix, which is deterministic.",
        )
    # Any number of ranks may resume.
    stages = [stage for stage in last.walk() if stage.in_states and not stage.distributed]
    entries = []
    for stage in stages:
        specs = [
            f"{name}: {spec}"
            for name, spec in zip(tree.names(stage.spec), tree.leaves(stage.spec), strict=True)
        ]
        entries.append(f"{stage.label[:_LABEL_LENGTH]}|{stage.identity}|{digest(specs)}")
    if rest := entries[_NAMED_STAGES[version] :]:
        entries[_NAMED_STAGES[version] :] = [f"{len(rest)} more stages|{digest(rest)}|"]
    found = list(zip(entries, stages, strict=False))
    if last.distributed and last.distributed.lanes:
        found.append((f"distribute(lanes={last.distributed.lanes})||", last.distributed))
    return found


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
        "Build the pipeline as it was, or start from an epoch's beginning with set_epoch(n).\n"
        "To have each source go on from where it stood: load_state_dict(state, strict=False)",
    )
