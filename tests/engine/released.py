"""Pipelines whose version 1 states are kept in `fixtures/states-v1`, with the batches that followed them.

`python -m tests.engine.released` writes that folder, and must be run with the release on the path.
"""

import hashlib
import json
from pathlib import Path

import feedline as fl
from tests.scenarios.pipelines import KINDS, as_lists, augment, batched, odd, read, write

FOLDER = Path(__file__).parents[1] / "fixtures" / "states-v1"

PIPELINES = KINDS | {
    "map, then buffer": lambda f: batched(read(f).map(augment).shuffle(70)),
    "gzip map, then buffer": lambda f: batched(odd(read(f, "gzip").map(augment)).repeat(3).shuffle(130)),
    "skip, then buffer": lambda f: batched(read(f, "gzip").skip(5).shuffle(10)),
    "endless filter": lambda f: batched(odd(read(f).shuffle()).map(augment).repeat()).take(20),
    "endless mix": lambda f: batched(
        fl.mix([read(f).repeat(), odd(read(f)).repeat()], [1, 3]).shuffle(9)
    ).take(20),
    "cache, then buffer": lambda f: batched(read(f).cache().map(augment).shuffle(200)),
    "concatenation": lambda f: batched(
        odd(read(f)).concatenate(read(f, "gzip")).concatenate(read(f)).shuffle(20)
    ),
    "split": lambda f: batched(read(f).split(0.2, 0.8)[1]),
    "gzip split": lambda f: batched(read(f, "gzip").split(0.2, 0.8)[1].shuffle(5)),
    "split pack": lambda f: read(f).map(lambda x: {"t": x["tokens"]}).pack(4, overflow="split").batch(8),
    "unbatch": lambda f: (
        read(f).map(lambda x: x["tokens"]).unbatch().map(lambda t: t + fl.random.uniform()).batch(9)
    ),
    "stream split": lambda f: batched(odd(read(f)).split(0.1, 0.9)[1]),
    "skipping split": lambda f: batched(read(f, on_error="skip").split(0.1, 0.9)[1]),
}


def digests(batches):
    return [hashlib.sha256(repr(batch).encode()).hexdigest()[:6] for batch in as_lists(batches)]


if __name__ == "__main__":
    found = {}
    for name, build in PIPELINES.items():
        batches = build(FOLDER if found else write(FOLDER)).iterator(1)
        next(batches)
        found[name] = {"state": batches.state_dict(), "batches": digests(batches)}
    (FOLDER / "states.json").write_text(
        "{\n" + ",\n".join(json.dumps({k: v})[1:-1] for k, v in found.items()) + "\n}\n"
    )
