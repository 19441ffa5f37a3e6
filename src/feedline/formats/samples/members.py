"""From a sample's byte strings to leaves: their specs, told from some samples, and their decoding."""

import contextlib
import json
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from feedline.core import buffers, tree
from feedline.core.column import Column, DenseColumn, RaggedColumn, entries, nest
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.values import common_spec
from feedline.formats.feature import Feature
from feedline.formats.format import Columns, Format
from feedline.formats.grouping import known_sizes
from feedline.storage import faults
from feedline.storage.file import File

Sample: TypeAlias = Mapping[str, bytes]

_FILES_SAMPLED = 4
_LEAST_SAMPLED, _MOST_SAMPLED = 1 << 20, 8 << 20  # Bytes. Between these, it is a 32nd of the data.
_DEEPEST = 32
_BYTES = Spec("bytes[]")


@dataclass(frozen=True)
class Encoding:
    """How a value is stored in a byte string. With neither `parse` nor `spec`, it is that string."""

    parse: Callable[[bytes], Any] | None = None  # It raises a ValueError for damage.
    spec: Spec | None = None  # If no sample is needed to tell. With no `parse`, the bytes are its values.
    is_json: bool = False  # It stays text, unless a part of it is selected or it is declared.


@dataclass(frozen=True)
class _Leaf:
    member: str
    encoding: Encoding
    spec: Spec
    path: tuple[str, ...] = ()  # The keys that lead to it within a JSON value.
    is_wrapped: bool = False  # A scalar that some samples lack, as a list of one or none.


@dataclass(frozen=True, kw_only=True)
class Members(Format):
    """A subclass tells each member's `encoding`, gives `samples`, and reads the columns of `stored`."""

    features: Mapping[str, Feature | None] | None = None
    element: Mapping[str, Any] = field(default_factory=dict)  # A tree of `_Leaf`s, and refusals.

    def encoding(self, member: str) -> Encoding | DataError:
        raise NotImplementedError

    def samples(self, file: File) -> Generator[tuple[Sample, int], None, None]:
        """The file's samples in order, each with the bytes that it takes."""
        raise NotImplementedError

    def for_features(self, features: Mapping[str, Feature | None]) -> Self:
        return replace(self, features=features)

    def spec(self, file: File) -> tree.Tree:
        return tree.map_leaves(lambda leaf: leaf.spec if isinstance(leaf, _Leaf) else leaf, self.element)

    def stored(self, names: Sequence[str]) -> Mapping[str, Any]:
        """Each member as a list of one string, or of none where a sample lacks it."""
        return {leaf.member: "bytes[?]" for leaf in self._leaves(names).values()}

    def decoder(self, names: Sequence[str]) -> Callable[[Columns], Columns]:
        leaves = self._leaves(names)

        def decode(stored: Columns) -> Columns:
            columns: dict[str, Any] = {}
            parsed: dict[str, list[Any]] = {}  # A member is parsed once, for all its leaves.
            for name, leaf in leaves.items():
                try:
                    columns[name] = _decoded(leaf, stored[leaf.member], parsed)
                except DataError as error:
                    error.feature = name
                    raise
            return columns

        return decode

    def sampled(self, files: Sequence[File]) -> dict[File, list[Sample]]:
        """The first samples of a few files from all over. Damage is raised if it leaves nothing to go by."""
        total = files[0].size * len(files)
        budget = min(max(total // 32, _LEAST_SAMPLED), _MOST_SAMPLED) // min(len(files), _FILES_SAMPLED)
        spread = np.unique(np.linspace(0, len(files) - 1, _FILES_SAMPLED).astype(int)).tolist()
        found: dict[File, list[Sample]] = {}
        errors = []
        for number in dict.fromkeys([*spread, *range(min(len(files), 8))]):
            if number not in spread and any(found.values()):
                break
            some, left = found.setdefault(files[number], []), budget
            try:
                with contextlib.closing(self.samples(files[number])) as samples:
                    for sample, size in samples:
                        some.append(sample)
                        if (left := left - size) <= 0:
                            break
            except DataError as error:
                error.path = error.path or files[number].path
                if not error.is_damage:
                    raise
                errors.append(error)
        if not any(found.values()) and errors:
            raise errors[0]
        return found

    def described(self, members: Iterable[str], samples: Sequence[Sample]) -> Self:
        """The format with a leaf for each of those members, and for each part of one that is selected."""
        features, known = self.features or {}, dict.fromkeys(members)
        element: dict[str, Any] = {}
        for name in [*known, *features]:
            member, *path = [name] if name in known else name.split("/")
            encoding, feature = self.encoding(member), features.get(name)
            if isinstance(encoding, DataError):
                element |= {name: encoding} if name in known else {}
            elif (member in known or _may_be_absent(feature)) and (encoding.is_json or not path):
                leaf = _Leaf(member, _as_declared(encoding, bool(path), feature), _BYTES, tuple(path))
                try:
                    element |= {name: part} if (part := _described(leaf, samples, feature)) else {}
                except ArgumentError as error:
                    element[name] = DataError(f"no one spec fits its values: {error.problem}")
        return replace(self, element=element)

    def _leaves(self, names: Sequence[str]) -> dict[str, _Leaf]:
        leaves = dict(tree.named_leaves(self.element))
        return {name: leaves[name] for name in names}


def member_columns(samples: Sequence[Sample], members: Iterable[str]) -> dict[str, Column]:
    """The columns of `Members.stored`."""
    columns: dict[str, Column] = {}
    for member in members:
        strings = _joined([sample[member] for sample in samples if member in sample])
        counts = np.array([member in sample for sample in samples], np.int64)
        columns[member] = RaggedColumn.of(np.arange(strings.rows), counts, strings)
    return columns


def _joined(strings: Sequence[bytes]) -> RaggedColumn:
    """`strings_column`, in memory that is used again. Fresh pages cost more than the copy."""
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    column = RaggedColumn.of(buffers.empty(int(sizes.sum()), np.uint8), sizes)
    view = column.values.data
    for start, string in zip(column.starts.tolist(), strings, strict=True):
        view[start : start + len(string)] = string
    return column


def _may_be_absent(feature: Feature | None) -> bool:
    return feature is not None and (feature.default is not None or not Spec(feature.spec).is_static)


def _as_declared(encoding: Encoding, is_part: bool, feature: Feature | None) -> Encoding:
    declared = Spec(feature.spec) if feature else None
    is_text = declared is not None and declared.is_bytes
    if encoding.is_json and (is_part or (declared and not (is_text and declared.rank == 0))):
        return Encoding(json.loads, is_json=True)
    gives_numbers = encoding.parse and not (encoding.spec and encoding.spec.is_bytes)
    return Encoding() if encoding.is_json or (is_text and gives_numbers) else encoding


def _described(leaf: _Leaf, samples: Sequence[Sample], feature: Feature | None) -> Any:
    values: list[Any] = []
    problem = ""
    for sample in samples:
        data, parse = sample.get(leaf.member), None if leaf.encoding.spec else leaf.encoding.parse
        try:
            values.append(parse(data) if parse and data is not None else data)
        except (ValueError, RecursionError) as error:  # Reading will meet it in its turn.
            problem = problem or _undecodable(error)
    if problem and all(value is None for value in values):
        return DataError(problem)
    return _from_values(leaf, values, feature)


def _from_values(leaf: _Leaf, parsed: list[Any], feature: Feature | None) -> Any:
    """A leaf, a dict of them for a JSON object, or None if nothing tells what it is."""
    values = [_within(value, leaf.path) for value in parsed]
    known, encoding = [value for value in values if value is not None], leaf.encoding
    declared = Spec(feature.spec) if feature else None
    if not known and encoding.parse and not encoding.spec and not _may_be_absent(feature):
        return None
    if declared and (encoding.is_json or not (known or encoding.spec)):
        return replace(leaf, spec=declared)
    if keys := dict.fromkeys(key for value in known for key in _keys(value)):
        deeper = [replace(leaf, path=(*leaf.path, key)) for key in keys if len(leaf.path) < _DEEPEST]
        return {each.path[-1]: part for each in deeper if (part := _from_values(each, parsed, None))}
    spec = encoding.spec or (common_spec(known) if encoding.parse else _BYTES)
    if spec.rank and encoding.parse and declared:  # Its sizes were only a guess.
        spec = spec.with_outer([None] * len(spec.outer))
    elif spec.rank and encoding.is_json:  # Lists vary, and an empty one tells nothing of what it would hold.
        spec = common_spec([row for value in known for row in value] or [0.0]).nested_in(Dim())
    if len(known) < len(values) and not declared and (spec.rank or spec.dtype.kind != "f"):
        return replace(leaf, spec=spec.with_outer([None, *spec.outer[1:]]), is_wrapped=not spec.rank)
    return replace(leaf, spec=spec)


def _keys(value: Any) -> Iterable[str]:
    """Those of a JSON object, or of the objects in a list."""
    if isinstance(value, list):
        return [key for each in value if isinstance(each, dict) for key in each]
    return value if isinstance(value, dict) else ()


def _within(value: Any, path: Sequence[str]) -> Any:
    """The part of a JSON value, or None. A list of objects gives a list."""
    for depth, key in enumerate(path):
        if isinstance(value, list):
            return [_within(each, path[depth:]) for each in value]
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _decoded(leaf: _Leaf, stored: Column, parsed: dict[str, list[Any]]) -> Any:
    present, strings, encoding = stored.sizes > 0, entries(stored).ragged(), leaf.encoding
    if not encoding.parse and encoding.spec:
        return _numbers(strings, encoding.spec)
    if not encoding.parse and leaf.is_wrapped:
        return stored
    if not encoding.parse and leaf.spec == _BYTES and present.all():
        return nest(strings)
    if not encoding.parse:
        values = _parsed(strings, present, bytes)
    elif (values := parsed.get(leaf.member)) is None:  # type: ignore[assignment]
        values = parsed[leaf.member] = _parsed(strings, present, encoding.parse)
    if leaf.path:
        values = [_within(value, leaf.path) for value in values]
    if leaf.spec.rank == 1:
        return [[value] if isinstance(value, bytes | str | int | float) else value for value in values]
    return values


def _parsed(strings: RaggedColumn, present: np.ndarray, parse: Callable[[bytes], Any]) -> list[Any]:
    values: list[Any] = [None] * len(present)
    data, places = strings.values.data, (np.flatnonzero(present), strings.starts, strings.sizes)
    for row, start, size in zip(*(each.tolist() for each in places), strict=True):
        try:
            values[row] = parse(data[start : start + size].tobytes())
        except (ValueError, RecursionError) as error:
            raise DataError(_undecodable(error), row=row) from None
    return values


def _undecodable(error: Exception) -> str:
    return f"cannot decode the value: {faults.reason(error)}."


def _numbers(strings: RaggedColumn, spec: Spec) -> Column:
    size = spec.dtype.itemsize * math.prod(known_sizes(spec.shape))
    if (wrong := strings.sizes != size).any():
        row = int(wrong.argmax())
        raise DataError(f"{spec} takes {size:,} bytes, but the value has {strings.sizes[row]:,}.", row=row)
    values = np.require(strings.packed().values.view(spec.dtype), requirements="A")
    return DenseColumn(values.reshape(strings.rows, *spec.shape))
