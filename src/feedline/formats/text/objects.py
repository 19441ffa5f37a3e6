"""JSON's objects one at a time: the kinds of a sample, and what is wrong with a record.

pyarrow's own inference takes some strings for times, rounds large integers, and fails for all keys at once.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import types

from feedline.core.errors import DataError, GuardError
from feedline.core.spec import Spec
from feedline.formats.arrow.kinds import Kind, Path
from feedline.formats.arrow.schema import stranger
from feedline.formats.feature import Feature
from feedline.formats.text.content import decoded, shown
from feedline.formats.text.rounding import rounded

_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "text", list: "a list"}
_WORDS |= {dict: "an object", type(None): "null"}
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_binary()}
_DEEPEST = 32


def parsed(record: bytes, *, strict: bool = True) -> dict[str, Any]:
    """Unless `strict`, the last of two equal keys wins."""
    try:
        found = (_STRICT if strict else _LAX)(decoded(record).removeprefix("\ufeff"))
        if not isinstance(found, dict):
            raise ValueError(f"it is {_WORDS[type(found)]}")
    except (ValueError, RecursionError) as error:
        if isinstance(error, DataError):
            raise
        cause = (
            f"{error.msg} (character {error.pos + 1})" if isinstance(error, json.JSONDecodeError) else error
        )
        advice = "A file has one whole object on each line, or is one array of objects."
        raise DataError(f"this is not one JSON object: {cause}.\n  {shown(record)}", advice) from None
    return found


@dataclass
class Key:
    """What a sample has at one place in its objects. The commonest type is taken for the right one."""

    depth: int = 0
    counts: Counter[type] = field(default_factory=Counter)
    least: int = 0
    most: int = 0
    inner: dict[str | None, "Key"] = field(default_factory=dict)  # A list's items are under None.

    def see(self, value: Any) -> None:
        self.counts[kind := type(value)] += 1
        if kind is int:
            self.least, self.most = min(self.least, value), max(self.most, value)
        elif self.depth == _DEEPEST:
            return
        elif kind is dict:
            for name, each in value.items():
                self._within(name).see(each)
        elif kind is list:
            items, kinds = self._within(None), set(map(type, value))
            if kinds in ({int}, {float}, {str}):  # Tokens and embeddings, at the speed of C.
                items.counts[kinds.pop()] += len(value) - 1
                value = (min(value), max(value))
            for each in value:
                items.see(each)

    def kind(self, name: str, features: Mapping[str, Feature | None], text: set[str]) -> Kind:
        """The keys whose numbers no dtype holds are added to `text`."""
        counts = self.counts.copy()
        has_gaps, is_real = bool(counts.pop(type(None), 0)), float in counts
        counts[float if is_real else int] += counts.pop(int, 0)
        usual = max(+counts, key=counts.__getitem__, default=None) if name or self.depth else dict
        declared = Spec(feature.spec).dtype if (feature := features.get(name)) else None
        is_real = usual is float or (usual is int and declared is not None and declared.kind == "f")
        if usual in (int, float) and declared is None:
            low, high = (-(2**53), 2**53) if is_real else (-(2**63), 2**63 if self.least else 2**64)
            text |= {name} if not low <= self.least <= self.most < high else set()
        if self.depth == _DEEPEST or (name in text and usual is not list):
            text.add(name)
            return Kind(_TYPES[str], has_gaps=has_gaps)
        if usual is list:
            return Kind(item=self.inner[None].kind(name, features, text), has_gaps=has_gaps)
        if usual is dict:
            fields = {
                key: each.kind(f"{name}/{key}" if self.depth else key, features, text).with_gaps(
                    each.counts.total() < self.counts[dict]
                )
                for key, each in self.inner.items()
                if key is not None
            }
            return Kind(fields=fields).with_gaps(has_gaps)
        if usual is int and not is_real and (self.most >= 2**63 or declared == "uint64"):
            return Kind(pa.uint64(), has_gaps=has_gaps)
        return Kind(_TYPES[float if is_real else usual] if usual else pa.null(), has_gaps=has_gaps)

    def _within(self, name: str | None) -> "Key":
        return self.inner.get(name) or self.inner.setdefault(name, Key(self.depth + 1))


def type_of(kind: Kind, paths: set[Path], features: Any, name: str = "", lists: int = 0) -> Any:
    """The type to parse into, with only the fields on `paths`. A declaration settles one never seen."""
    if kind.item:
        return pa.list_(type_of(kind.item, paths, features, name, lists + 1))
    if kind.fields is not None:
        inner = {key: {path[1:] for path in paths if path[:1] == (key,)} for key in kind.fields}
        return pa.struct(
            (key, type_of(each, inner[key], features, f"{name}/{key}", lists))
            for key, each in kind.fields.items()
            if inner[key] or _is_hollow(each)
        )
    if kind.is_unseen and (feature := (features or {}).get(name[1:])):
        spec = Spec(feature.spec)
        found = _TYPES[{"b": bool, "i": int, "u": int, "f": float}.get(spec.dtype.kind, str)]
        found = pa.string() if spec.is_bytes else found
        for _ in range(spec.rank - lists):
            found = pa.list_(found)
        return found
    return pa.string() if kind.is_unseen or kind.type == _TYPES[str] else kind.type


def _is_hollow(kind: Kind) -> bool:
    """Whether the sample had only objects with no values there."""
    if kind.item:
        return _is_hollow(kind.item)
    return kind.fields is not None and all(map(_is_hollow, kind.fields.values()))


@dataclass(frozen=True)
class Fitter:
    text: frozenset[str]
    closed: set[Path]  # The objects in which a key that the type lacks would be lost.
    declared: frozenset[str]  # The keys whose integers may be rounded.

    def fitted(self, value: Any, kind: Any, path: Path = ()) -> Any:
        """The value as pyarrow takes it for that type."""
        found = type(value)
        if value is None:
            return None
        if found is dict and types.is_struct(kind):
            for key in value if any(path[:n] in self.closed for n in range(len(path) + 1)) else ():
                if kind.get_field_index(key) < 0:
                    raise stranger((*path, key))
            return {f.name: self.fitted(value.get(f.name), f.type, (*path, f.name)) for f in kind}
        name = "/".join(path)
        if types.is_list(kind) and (found is list or name in self.text):
            return [
                self.fitted(each, kind.value_type, path) for each in (value if found is list else [value])
            ]
        if types.is_string(kind) and (found is str or name in self.text):
            try:
                return (value if found is str else json.dumps(value, ensure_ascii=False)).encode()
            except UnicodeError:
                problem = f"the text has half of a surrogate pair, which is no character: {shown(str(value))}"
                raise DataError(problem, feature=name) from None
        if found is bool and types.is_boolean(kind):
            return value
        if types.is_floating(kind) and (found is float or (found is int and abs(value) < 2**1023)):
            if found is int and float(value) != value and name not in self.declared:
                raise rounded(value, name)
            return float(value)
        if types.is_integer(kind) and (found is int or (found is float and value.is_integer())):
            low = 0 if kind == pa.uint64() else -(2**63)
            if low <= value < low + 2**64:
                return int(value)
        words = {pa.string(): "text", pa.bool_(): _WORDS[bool], pa.float64(): "a number"}
        usual = "an object" if types.is_struct(kind) else "a list" if types.is_list(kind) else f"an {kind}"
        raise GuardError(
            f"expected {words.get(kind, usual)}, as in a sample, but got {json.dumps(value):.80}.",
            f"Declare it in features, or read it as text: text=[{name!r}]",
            feature=name,
        )


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"it has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return found


_STRICT, _LAX = json.JSONDecoder(object_pairs_hook=_object).decode, json.JSONDecoder().decode
