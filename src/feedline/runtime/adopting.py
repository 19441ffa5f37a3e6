"""`strict=False`: going on from where another pipeline's sources stood.

A state records the position of each stage that `anchors`, under its signature. For each source, the last
such stage that the new pipeline has too takes over those cursors, and begins at that position.
"""

import re
from typing import Any

from feedline.core.errors import StateError
from feedline.runtime.arranging import log_restart
from feedline.runtime.readers import Cursors, above, below
from feedline.runtime.stage import Stage

_KEY = re.compile(r"((?:\d+/)*)(\d+)(.*)")  # The joins that lead to a chain, the place in it, and the role.


def adopted(last: Stage, saved: Cursors, saved_last: str) -> Cursors:
    """The cursors that `last` starts from. `saved_last` is the last entry of the saved fingerprint."""
    lanes = last.distributed.lanes if last.distributed else None
    theirs = int(match[1]) if (match := re.match(r"distribute\(lanes=(\d+)", saved_last)) else None
    if saved and theirs != lanes:
        raise StateError(
            f"this state was saved with lanes={theirs}, and this pipeline has lanes={lanes}. Each lane has a "
            "place of its own in each source.",
            "Keep the lanes as they were. Any number of ranks that divides them will do.",
        )
    if not lanes or not saved:
        return _Adoption(saved).of(last)
    found: dict[str, Any] = {}
    for prefix in (f"{lane}/" for lane in range(lanes)):
        if not (own := below(prefix, saved)):
            raise StateError(
                f"this state lacks lane {prefix[:-1]}, which another rank ran.",
                "With strict=False, pass every rank's: load_state_dict([state_0, state_1, ...], "
                "strict=False)",
            )
        found |= above(prefix, _Adoption(own).of(last.distributed.lane))
    return found


class _Adoption:
    def __init__(self, saved: Cursors) -> None:
        self._saved = saved
        self._unclaimed = [key for key in sorted(saved, key=_in_order) if "is" in saved[key]]
        self._anchors: list[str] = []  # Those claimed so far.

    def of(self, stage: Stage, *, may_shift: bool = True) -> Cursors:
        if not stage.keeps_slots and (key := self._claim(stage.signature, "@")):
            self._anchors.append(key)
            if may_shift:
                return self._moved(key, stage)
            log_restart(stage)
            return {}
        found: dict[str, Any] = {}
        may_shift &= not stage.selects or all(each.endless or each.batches for each in stage.branches)
        first = len(self._anchors)
        for branch, prefix in zip(stage.branches, stage.prefixes, strict=True):
            found |= above(prefix, self.of(branch, may_shift=may_shift))
        # A position means nothing in another pass, so a repeat takes after the one that followed its anchor.
        anchor = next(iter(self._anchors[first:]), None)
        if stage.name == "repeat" and (key := self._claim(stage.sources_signature, "", anchor)):
            found[stage.named()] = self._saved[key] | {"row": 0, "used": 0}
        return found

    def _claim(self, signature: str, role: str, following: str | None = None) -> str | None:
        keys = [
            key for key in self._unclaimed if (self._saved[key]["is"], _parts(key)[2]) == (signature, role)
        ]
        if role != "@":  # Repeats are claimed from the source on.
            keys = [key for key in keys if following is None or following.startswith(_parts(key)[0])]
            keys.sort(key=lambda key: (-len(_in_order(key)[0]), _in_order(key)[0], _parts(key)[1]))
        if keys:
            self._unclaimed.remove(keys[0])
        return next(iter(keys), None)

    def _moved(self, anchor: str, stage: Stage) -> Cursors:
        """The cursors of an anchor and of all that it reads, whose keys lose the joins that led there."""
        prefix, place, _ = _parts(anchor)
        found = {}
        for key, cursor in below(prefix, self._saved).items():
            joins, at, role = _parts(key)
            if joins or at < place or (at == place and role in ("", "@")):
                found[key] = cursor
        self._unclaimed = [
            key
            for key in self._unclaimed
            if key.removeprefix(prefix) not in found or not key.startswith(prefix)
        ]
        name = stage.named("@")
        return found | {name: found[name] | {"from": found[name]["at"]}}


def _parts(key: str) -> tuple[str, int, str]:
    match = _KEY.fullmatch(key)
    if not match:
        raise StateError(f"this state is damaged: it has a cursor called {key!r}.")
    return match[1], int(match[2]), match[3]


def _in_order(key: str) -> tuple[list[int], int]:
    joins, place, _ = _parts(key)
    return [int(number) for number in joins.split("/")[:-1]], -place
