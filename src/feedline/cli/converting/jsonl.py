"""JSON Lines. One pass settles each key's type, and a second converts.

Python parses the lines: Arrow's own reader rounds large integers, and takes some strings for timestamps.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from feedline.cli.converting import BATCH_BYTES, Reading, Source, arrow
from feedline.core.errors import DataError

_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
_TYPES: dict[type | None, Any] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.large_string(),
    None: pa.null(),
}


def read(paths: list[str], reading: Reading) -> Source:
    root, rows = _Key("", reading), 0
    for path, number, _, row in _rows(paths, reading):
        try:
            root.see(row, number)
        except DataError as error:
            error.path = path
            raise
        rows += 1
    notes: dict[str, str] = {}
    kind = root.settle(notes) if rows else pa.struct([])
    reading.check_names(list(arrow.field_names(kind)))
    return arrow.source(rows, _batches(paths, reading, root, kind), reading, notes)


@dataclass
class _Key:
    """What has been seen at one place in the objects."""

    name: str
    reading: Reading
    kind: type | None = None
    line: int = 0  # Where that kind was first seen.
    largest: int = 0  # Among the integers.
    children: dict[str | None, "_Key"] = field(default_factory=dict)  # A list's entries are under None.
    as_text: bool = False
    is_exact: bool = True  # Whether Arrow can take the values as they are.

    def __post_init__(self) -> None:
        self.as_text = self.name in self.reading.text + self.reading.drop

    def see(self, value: Any, line: int) -> None:
        if value is None or self.as_text:
            return
        if (kind := type(value)) is not self.kind:
            if self.kind and _KINDS[kind] != _KINDS[self.kind]:
                raise DataError(
                    f"{self.name!r} is {_KINDS[self.kind]} in line {self.line:,}, but {_KINDS[kind]} in line "
                    f"{line:,}: {json.dumps(value, ensure_ascii=False):.60}",
                    f"Give it one type (null is missing), or store it as text: --text {self.name!r}",
                )
            self.kind, self.line = float if self.kind else kind, self.line or line
        if kind is int:
            self.largest = max(self.largest, value, ~value)
        elif kind is dict:
            for key, each in value.items():
                self._child(key).see(each, line)
        elif kind is list:
            entries = self._child(None)
            for each in value:
                entries.see(each, line)

    def settle(self, notes: dict[str, str]) -> pa.DataType:
        """The type that holds all that was seen."""
        if self.largest >= (2**53 if self.kind is float else 2**63):
            self.as_text, notes[self.name] = True, "kept as text, as no number type holds all its digits"
        fields = {key: child.settle(notes) for key, child in self.children.items()}
        self.is_exact = not self.as_text and all(child.is_exact for child in self.children.values())
        if self.as_text:
            return _TYPES[str]
        return (
            pa.struct(fields)
            if self.kind is dict
            else pa.large_list(fields[None])
            if fields
            else _TYPES[self.kind]
        )

    def fitted(self, value: Any) -> Any:
        if self.is_exact or value is None:
            return value
        if self.as_text:
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if isinstance(value, list):
            return list(map(self.children[None].fitted, value))
        return {key: self.children[key].fitted(each) for key, each in value.items()}

    def _child(self, key: str | None) -> "_Key":
        if key not in self.children:
            name = self.name if key is None else f"{self.name}/{key}" if self.name else key
            self.children[key] = _Key(name, self.reading)
        return self.children[key]


def _batches(paths: list[str], reading: Reading, root: _Key, kind: pa.DataType) -> Iterator[pa.RecordBatch]:
    rows, size = [], 0
    for _, _, length, row in _rows(paths, reading):
        rows.append(root.fitted(row))
        if (size := size + length) > BATCH_BYTES // 4:  # As objects, they take many times their text.
            yield _batch(rows, kind)
            rows, size = [], 0
    yield _batch(rows, kind)


def _batch(rows: list[Any], kind: pa.DataType) -> pa.RecordBatch:
    try:
        return pa.RecordBatch.from_struct_array(pa.array(rows, kind))
    except UnicodeEncodeError as error:
        raise DataError(
            f"the text {error.object!r:.60} has half of a surrogate pair, which is no character."
        ) from None


def _rows(paths: list[str], reading: Reading) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """Each object, after its file, its line's number and its line's length."""
    parse = json.JSONDecoder(object_pairs_hook=_object).decode
    for path in paths:
        with arrow.opened_text(path, reading.encoding) as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    if not isinstance(row := parse(line), dict):
                        raise ValueError(f"it is {_KINDS.get(type(row), 'null')}")
                except (ValueError, RecursionError) as error:
                    cause = (
                        f"{error.msg} (column {error.colno})"
                        if isinstance(error, json.JSONDecodeError)
                        else error
                    )
                    raise DataError(
                        f"line {number:,} is not one JSON object: {cause}.\n  {line.strip():.80}",
                        "JSON Lines has one whole object on each line. From an array:  jq -c '.[]' FILE",
                        path=path,
                    ) from None
                yield path, number, len(line), row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"it has the key {max(found, key=keys.count)!r} twice")
    return found
