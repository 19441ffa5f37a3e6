"""The random generators that a function can draw from, so that a worker process can seed them for each call.

Each worker has its own copies, made afresh in each epoch. Left alone, they would all give the same draws.
"""

import contextlib
import gc
import hashlib
import itertools
import random
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from feedline.core.functions.bytecode import names_in
from feedline.core.functions.installed import is_installed

T = TypeVar("T")

_PLAIN = {str, bytes, int, float, bool, type(None), np.ndarray, CodeType}
_MEMBERS = 2000  # Of one container. More than that is data.
_LEGACY = (type(None), np.random.MT19937)  # A `RandomState` on any other is seeded through that.


class Generators:
    """The process's own, and those that `root` holds."""

    def __init__(self, root: Any) -> None:
        self._root, self._modules = root, 0
        self._shared: list[Any] = []  # Each has its place, whether or not its library is imported.
        self._found: dict[int, Any] = {}
        self._search()

    def seeded(self, key: int, call: Callable[[], T], again: Callable[[], T]) -> T:
        """`call()`, whose draws follow from `key` alone. `again` does the same from the start."""
        self._seed(key)
        result = call()
        # A first call, or one that imports, may have made a generator and drawn from it as it came.
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            if self._search():
                return self.seeded(key, again, again)
        return result

    def _search(self) -> bool:
        """Whether there are new ones."""
        before = self._shared, len(self._found)
        self._shared = [random, np.random, sys.modules.get("cv2"), _torchs("default_generator")]
        self._found |= {id(each): each for each in held_by(self._root) if each not in self._shared}
        return before != (self._shared, len(self._found))

    def _seed(self, key: int) -> None:
        for number, source in enumerate([*self._shared, *self._found.values()]):
            if source is None:
                continue
            words = hashlib.blake2b(struct.pack("<QQ", key, number), digest_size=8).digest()
            seed = int.from_bytes(words, "little")
            if source is random or isinstance(source, random.Random):
                source.seed(seed)
            elif source is np.random or isinstance(source, np.random.RandomState):
                source.seed(divmod(seed, 2**32))
            elif isinstance(source, np.random.BitGenerator):
                # With its seed sequence, from which `spawn` takes its children.
                source.__setstate__(type(source)(seed).__getstate__())  # type: ignore[attr-defined]
            elif isinstance(source, ModuleType):
                source.setRNGSeed(seed >> 33)
            else:
                source.manual_seed(seed)


def chosen_seeds(root: Any) -> list[int]:
    """Those that were given to its generators, where they tell. One from the system is far larger."""
    seeds = map(_seed_of, held_by(root))
    return [int(seed) for seed in seeds if isinstance(seed, int | np.integer) and seed < 2**32]


@contextlib.contextmanager
def undisturbed(root: Any) -> Iterator[None]:
    """Undo the draws from its older kinds of generator, whose seeds show only until the first."""
    kept = [(each, state) for each in held_by(root) if (state := _legacy_state(each))]
    try:
        yield
    finally:
        for each, state in kept:
            (each.setstate if isinstance(each, random.Random) else each.set_state)(state)


def held_by(root: Any) -> Iterator[Any]:
    """In its attributes, its closure, or the user's modules and classes, in the same order in any process."""
    kinds = (random.Random, np.random.RandomState, np.random.BitGenerator, _torchs("Generator") or ())
    found, seen = [root], set()
    for value in found:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), kinds) and type(getattr(value, "_bit_generator", None)) in _LEGACY:
            yield value
        else:
            found += (each for each in _inside(value) if type(each) not in _PLAIN)


def _seed_of(source: Any) -> Any:
    if isinstance(source, np.random.BitGenerator):
        return getattr(source.seed_seq, "entropy", None)
    if not (state := _legacy_state(source)):
        return getattr(source, "initial_seed", lambda: None)()
    if isinstance(source, random.Random):
        seed = _key_of_twister(state[1])
        return seed if random.Random(seed).getstate() == state else None
    seed = int(state[1][0])
    return seed if np.array_equal(_legacy_state(np.random.RandomState(seed))[1], state[1]) else None


def _legacy_state(source: Any) -> Any:
    if isinstance(source, random.Random) and not isinstance(source, random.SystemRandom):
        return source.getstate()
    return source.get_state() if isinstance(source, np.random.RandomState) else None


def _key_of_twister(words: Sequence[int]) -> int:
    """The Mersenne Twister's `init_by_array` for a key of one word, run backwards."""

    def spread(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor

    third, fourth = (((words[at] + at) ^ spread(words[at - 1], 1566083941)) % 2**32 for at in (3, 4))
    start = int(_legacy_state(np.random.RandomState(19650218))[1][4])
    return (fourth - (start ^ spread(third, 1664525))) % 2**32


def _inside(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        module = value.__globals__
        if module.get("__name__") == "__main__":  # A fork has the training loop's variables too.
            own = [module.get(name) for name in names_in(value.__code__)]
        else:
            own = _variables(module)
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *own
    if issubclass(kind, ModuleType):
        return _variables(vars(value))
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if _is_users(value.__module__) else ()
    if kind in (list, tuple, dict):
        return list(itertools.islice(value.values() if kind is dict else value, _MEMBERS))
    return gc.get_referents(value)[:_MEMBERS]


def _variables(module: dict[str, Any]) -> list[Any]:
    """A user's module's, without Python's own: an import hook may lead to every object in the process."""
    if not _is_users(module.get("__name__")):
        return []
    return [value for name, value in list(module.items()) if not re.fullmatch("__.+__", str(name))]


def _is_users(module: Any) -> bool:
    package = str(module).partition(".")[0]
    if package == "feedline" or package in sys.stdlib_module_names:
        return False
    return not is_installed(str(getattr(sys.modules.get(module), "__file__", None)))


def _torchs(name: str) -> Any:
    return getattr(sys.modules.get("torch"), name, None)
