"""How a state holds its cursors.

`torch.distributed.checkpoint` takes dicts apart, merges the ranks' keys, and loads only the keys that a fresh
state has. So all states of a pipeline have the same keys, one of them for each of the rank's lanes. Under
each is a list with no dict in it: the epoch and position at which the cursors were taken, the cursors, and
a checksum, as a wrong cursor would give wrong rows.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from feedline.runtime.readers import Cursors, above, below
from feedline.runtime.stage import Stage, digest

_DICT = "="  # Starts a list of keys and values in turn.
_FEW = 4  # With random access, more cursors are compressed: they are much alike, and a state should be small.


def laid_out(stage: Stage, cursors: Cursors, origin: Cursors, at: list[int]) -> dict[str, Any]:
    if not (ranks := stage.distributed) or not ranks.lanes:
        return {"cursors": _entry(at, cursors, len(cursors) > _FEW and stage.is_counted and stage.is_cheap())}
    width = ranks.lanes // ranks.ranks
    lanes = {name.partition("/")[0] for name in cursors if "/" in name}
    lanes |= {str(ranks.rank * width + lane) for lane in range(width)}
    return {
        "cursors": _entry(at, {name: each for name, each in cursors.items() if "/" not in name}),
        "lanes": {lane: _entry(at, below(f"{lane}/", cursors)) for lane in sorted(lanes, key=int)},
        "origin": _entry([at[0], 0], origin),
    }


def cursors_in(state: Mapping[str, Any], epoch: int, position: int) -> tuple[Cursors, Cursors]:
    """The cursors and the origin, unless the state was edited to lie before them. A replay finds the rest."""

    def usable(entry: Any) -> dict[str, Any]:
        if not (entry and entry[0] == epoch and entry[1] <= position):
            return {}
        *at, flat, checksum = entry
        found = _nested(
            json.loads(zlib.decompress(base64.b85decode(flat))) if isinstance(flat, str) else flat
        )
        if checksum != _checksum(at, found):
            raise ValueError("the cursors are not as they were saved")
        return found

    cursors = usable(state.get("cursors"))
    for lane, entry in state.get("lanes", {}).items():
        cursors |= above(f"{lane}/", usable(entry))
    return cursors, usable(state.get("origin"))


def _entry(at: list[int], cursors: Cursors, is_packed: bool = False) -> list[Any]:
    flat = _flat(cursors)
    if is_packed:
        flat = base64.b85encode(zlib.compress(json.dumps(flat, separators=(",", ":")).encode())).decode()
    return [*at, flat, _checksum(at, cursors)]


def _checksum(at: list[int], cursors: Cursors) -> str:
    return digest([*map(int, at), _flat(cursors, states=False)])


def _flat(value: Any, states: bool = True) -> Any:
    if isinstance(value, Mapping):  # A generator's own state may be anything. A tuple is left whole.
        kept = [(key, each) for key, each in value.items() if states or key != "state"]
        pairs = ((key, (each,) if key == "state" else _flat(each, states)) for key, each in kept)
        return [_DICT, *(each for pair in pairs for each in pair)]
    return [_flat(each, states) for each in value] if isinstance(value, list | tuple) else value


def _nested(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value.tolist() if hasattr(value, "tolist") else value
    if not (value and isinstance(value[0], str) and value[0] == _DICT):
        return list(map(_nested, value))
    pairs = zip(value[1::2], value[2::2], strict=True)
    return {key: each[0] if key == "state" else _nested(each) for key, each in pairs}
