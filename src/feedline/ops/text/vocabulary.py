"""`lookup`: strings and ids through a vocabulary, held in a hash table."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.column import Column
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.kernel import inline_kernel, kernel
from feedline.core.memory import address_of, prefetch
from feedline.core.simd import read_byte
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.core.values import as_value, strings_column
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.text.farmhash import fingerprint
from feedline.ops.text.keys import Strings, as_keys, flat, own_values

_AHEAD = 4  # How many keys ahead each level of the table is fetched.


@traced
def lookup(x: Any, vocabulary: Sequence[Any] | Mapping[Any, Any] | np.ndarray, default: Any = None) -> Any:
    """Replace each byte string or integer of `x` with its entry in `vocabulary`.

    Inside `map`, the hash table is built once, when the function is traced.

    Args:
        x: The keys, in any shape.
        vocabulary: A sequence of distinct keys, which gives their positions as `int64`, or a mapping from
            keys to numbers or strings. A `str` key stands for its UTF-8 bytes.
        default: What an unknown key gives: a value, or a tensor that broadcasts to `x`, such as
            `len(vocabulary) + fl.hash_bucket(x, 10)`. Without one, an unknown key is a `DataError`.
    """
    x = as_keys(x, "lookup")
    keys = _listed(vocabulary.known() if isinstance(vocabulary, Tensor) else vocabulary)
    table = Table.of(keys, x.spec)
    found = position = apply(Find(table, _summary(keys) if default is None else None), x)
    if isinstance(vocabulary, Mapping):
        values = as_value(list(vocabulary.values()))
        if not isinstance(values, np.ndarray) or values.ndim != 1:
            advice = "For a row of values, index a table: fl.take(table, fl.lookup(x, keys))"
            raise ArgumentError("each value of a vocabulary must be one number or string.", advice)
        found = as_tensor(values)[position]
    return found if default is None else np.where(position >= 0, found, default)


@dataclass(frozen=True, eq=False)
class Table:
    """A hash table with linear probing, at most a third full. A slot holds a key's position, or -1."""

    keys: Strings
    slots: np.ndarray

    @classmethod
    def of(cls, keys: list[Any], wanted: Spec) -> "Table":
        kinds = (bytes, str) if wanted.is_bytes else (int, np.integer)
        if odd := {kind for kind in set(map(type, keys)) if not issubclass(kind, kinds)}:
            key = next(key for key in keys if type(key) in odd)
            raise ShapeError(
                f"cannot look {wanted} up in a vocabulary that has the key {reprlib.repr(key)}.",
                f"Every key must be {'bytes or str' if wanted.is_bytes else 'an integer'}.",
            )
        try:
            if wanted.is_bytes:
                strings = Strings.of(strings_column(keys))
            else:
                wide = np.uint64 if wanted.dtype == np.uint64 else np.int64
                strings = Strings.of_integers(np.array(list(map(int, keys)), wide))
        except OverflowError:
            raise ArgumentError(f"the vocabulary has a key that {wanted} cannot hold.") from None
        slots = np.full(1 << (3 * len(keys)).bit_length(), -1, np.int32)
        if (again := _insert(*strings, slots)) >= 0:
            raise ArgumentError(
                f"the vocabulary has {reprlib.repr(keys[again])} twice, the second time at position {again}.",
                "Keep the first of each: list(dict.fromkeys(vocabulary))",
            )
        return cls(strings, slots)


@dataclass(frozen=True)
class Find(Op):
    """Each key's position in the table, or -1."""

    table: Table
    strict: str | None  # What an error calls the vocabulary, if an unknown key is one.
    takes = "bytes"

    def infer(self, x: Node) -> Spec:
        return Spec("int64", x.spec.shape)

    def run(self, x: Column) -> Column:
        x, keys = own_values(x)
        if x.items is not None:
            strings, which = Strings.of(x.items.ragged()), keys
        else:
            strings, which = Strings.of_integers(keys), flat(np.arange(len(keys)))
        out = np.empty(len(keys), np.int64)
        first = _find(*self.table.keys, self.table.slots, *strings, which, out)
        if first >= 0 and self.strict:
            key = keys[first].item() if x.items is None else x.items.row(keys[first]).tobytes()
            raise DataError(
                f"{reprlib.repr(key)} is not in the vocabulary, which has {self.strict}.",
                "Add it, or say what unknown keys give: fl.lookup(x, vocabulary, default=...)",
                row=int(x.sizes.cumsum().searchsorted(first, "right")),
            )
        return replace(x, values=out.reshape(x.values.shape), items=None)


def _listed(vocabulary: Any) -> list[Any]:
    if isinstance(vocabulary, str | bytes) or not isinstance(vocabulary, Sequence | Mapping | np.ndarray):
        raise ArgumentError(
            f"a vocabulary is a sequence or a mapping, not {reprlib.repr(vocabulary)}.",
            "From a file:  Path(name).read_text().splitlines()\nFrom a set:   sorted(words)",
        )
    keys = np.atleast_1d(vocabulary).tolist() if isinstance(vocabulary, np.ndarray) else list(vocabulary)
    if not keys:
        raise ArgumentError("the vocabulary is empty.")
    return keys


def _summary(keys: list[Any]) -> str:
    ends = " to ".join(reprlib.repr(key) for key in (keys[0], keys[-1]))
    return f"{counted(len(keys), 'key')}, from {ends}"


@kernel
def _insert(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, slots: np.ndarray) -> int:
    """Fill `slots`. Gives the position of the first key that repeats another, or -1."""
    for key in range(len(starts)):
        at, length = address_of(data) + starts[key], lengths[key]
        slot = _probe(data, starts, lengths, slots, _home(slots, at, length), at, length)
        if slots[slot] >= 0:
            return key
        slots[slot] = key
    return -1


@kernel
def _find(
    keys: np.ndarray, key_starts: np.ndarray, key_lengths: np.ndarray, slots: np.ndarray,
    data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, which: np.ndarray, out: np.ndarray,
) -> int:  # fmt: skip
    """Gives the index of the first string that is not a key, or -1."""
    for index, item in enumerate(which):
        out[index] = _home(slots, address_of(data) + starts[item], lengths[item])
    missing = -1
    for index, item in enumerate(which):
        if index + 3 * _AHEAD < len(out):  # A large table misses the cache three times in a row.
            prefetch(address_of(slots) + 4 * out[index + 3 * _AHEAD])
            prefetch(address_of(key_starts) + 8 * slots[out[index + 2 * _AHEAD]])
            prefetch(address_of(key_lengths) + 8 * slots[out[index + 2 * _AHEAD]])
            prefetch(address_of(keys) + key_starts[slots[out[index + _AHEAD]]])
        at = address_of(data) + starts[item]
        out[index] = slots[_probe(keys, key_starts, key_lengths, slots, out[index], at, lengths[item])]
        if missing < 0 and out[index] < 0:
            missing = index
    return missing


@inline_kernel
def _home(slots: np.ndarray, at: int, length: int) -> Any:
    """The slot at which the search for a string starts."""
    return np.int64(fingerprint(at, length) >> np.uint64(32)) & (len(slots) - 1)


@inline_kernel
def _probe(
    keys: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    slots: np.ndarray,
    slot: int,
    at: int,
    length: int,
) -> int:
    """The slot that holds the string at `at`, or else the empty one where it belongs."""
    while slots[slot] >= 0:
        key = slots[slot]
        if lengths[key] == length and _same(address_of(keys) + starts[key], at, length):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inline_kernel
def _same(left: int, right: int, length: int) -> bool:
    done = 0
    while done < length and read_byte(left + done) == read_byte(right + done):
        done += 1
    return done == length
