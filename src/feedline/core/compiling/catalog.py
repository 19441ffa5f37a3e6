"""The signatures that kernels are called with, which is all that it takes to compile them beforehand.

The tests record them in `catalog.json`, with the order in which each example pipeline first needs them.
"""

import functools
import importlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

FILE = Path(__file__).with_suffix(".json")
_LIKELY = 0.25  # The share of the examples that must need a kernel for it to be worth a guess.


@functools.cache
def entries() -> dict[str, dict[str, int]]:
    """For each `module:name signature`, its place in each of the examples that need it."""
    return json.loads(FILE.read_text())


def resolve(entry: str) -> tuple[Any, str]:
    """The kernel, or None if there is no such, and the signature."""
    name, signature = entry.split(" ", 1)
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute, None), signature
    except ImportError:
        return None, signature


def likely_after(entry: str, used: Collection[str]) -> list[str]:
    """What else the examples that need `entry` need, the commonest first, if one began as this run has."""
    examples = entries().get(entry, {})
    if not any(_began_alike(example, place, used) for example, place in examples.items()):
        return []
    places = {
        each: [needs[example] for example in examples if example in needs]
        for each, needs in entries().items()
        if each not in used
    }
    likely = [each for each, found in places.items() if len(found) >= _LIKELY * len(examples)]
    return sorted(likely, key=lambda each: (-len(places[each]), sum(places[each])))


def _began_alike(example: str, place: int, used: Collection[str]) -> bool:
    before = [each for each, needs in entries().items() if needs.get(example, place + 1) <= place]
    return 2 * sum(each in used for each in before) > len(before)
