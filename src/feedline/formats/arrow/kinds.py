"""What a table's column holds: Arrow's type, less how it is encoded, and with where values are missing."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedline.core.errors import DataError
from feedline.core.text import listing

Path = tuple[str, ...]  # The fields that lead to a value, through any lists.

_FLOAT_DIGITS = 15  # The decimal digits that a float64 always keeps.
_TEXTS = {
    each.id
    for each in (
        pa.string(),
        pa.binary(),
        pa.large_string(),
        pa.large_binary(),
        pa.binary(1),
        pa.string_view(),
        pa.binary_view(),
    )
}
_VIEWS = {
    each.id
    for each in (pa.string_view(), pa.binary_view(), pa.list_view(pa.null()), pa.large_list_view(pa.null()))
}
_UNITS = ["s", "ms", "us", "ns"]


@dataclass(frozen=True)
class Kind:
    """A struct has `fields`, a list has an `item`, and a single value a `type`, which is null until seen."""

    type: Any = None
    fields: Mapping[str, "Kind"] | None = None
    item: "Kind | None" = None
    size: int | None = None  # Of a list, if it is fixed.
    has_gaps: bool = False  # Those of a struct are its fields'.
    is_file: bool = False  # A struct that stands for its field "bytes".
    classes: tuple[str, ...] = ()
    refusal: DataError | None = None  # Why it cannot be a leaf.

    @classmethod
    def of(cls, type: Any, gaps: Iterator[bool]) -> "Kind":
        """`gaps` says whether each of `nodes(type)` has missing values."""
        if isinstance(type, pa.FixedShapeTensorType):
            kind = cls.of(type.storage_type, gaps)
            if not (shaped := kind.item) or list(type.permutation or ()) != sorted(type.permutation or ()):
                return kind
            for size in reversed(type.shape):
                shaped = cls(item=shaped, size=size)
            return replace(shaped, has_gaps=kind.has_gaps)
        type, has_gaps = stored(type), next(gaps)
        inner = [cls.of(type.field(n).type, gaps) for n in range(type.num_fields)]
        if types.is_struct(type):
            names = [field.name for field in type]
            fields = dict(zip(names, inner, strict=True))
            if len(fields) < len(names):
                twice = refused("several columns have this name.", "Rename them.")
                fields |= {name: twice for name in fields if names.count(name) > 1}
            return cls(fields=fields).with_gaps(has_gaps)
        if is_list(type):
            size = getattr(type, "list_size", None)
            # The items of a missing list of fixed size are missing too, which says nothing of the others.
            item = inner[0]._without_gaps() if has_gaps and size else inner[0]
            return cls(item=item, size=size, has_gaps=has_gaps)
        type = stored(type.value_type) if types.is_dictionary(type) else type
        if dtype_of(type) is None:
            return refused(f"a column of {type} cannot be a leaf.", "Write it with another type.")
        return cls(pa.large_binary() if is_text(type) else type, has_gaps=has_gaps)

    def with_gaps(self, has_gaps: bool = True) -> "Kind":
        if has_gaps and self.fields is not None:
            return replace(self, fields={name: each.with_gaps() for name, each in self.fields.items()})
        return replace(self, has_gaps=True) if has_gaps else self

    def as_text(self, names: Collection[str], path: Path = ()) -> "Kind":
        """With text for the single values that have these names."""
        if self.fields is not None:
            fields = {key: each.as_text(names, (*path, key)) for key, each in self.fields.items()}
            return replace(self, fields=fields)
        if self.item:
            return replace(self, item=self.item.as_text(names, path))
        return replace(self, type=pa.large_binary(), classes=()) if "/".join(path) in names else self

    def _without_gaps(self) -> "Kind":
        fields = self.fields and {name: each._without_gaps() for name, each in self.fields.items()}
        return replace(self, fields=fields, item=self.item and self.item._without_gaps(), has_gaps=False)

    def merged(self, other: "Kind", path: str | None = None) -> "Kind":
        """The kind that holds both, where `other` is that of the file at `path`."""
        if self == other or self.refusal:
            return self
        if other.refusal:
            return refused(other.refusal.problem, other.refusal.advice, other.refusal.path or path)
        if self.is_unseen or other.is_unseen:
            unseen, seen = (self, other) if self.is_unseen else (other, self)
            return seen.with_gaps(unseen.has_gaps)
        has_gaps = self.has_gaps or other.has_gaps
        if self.fields is not None and other.fields is not None:
            fields = {
                name: self.fields.get(name, MISSING).merged(other.fields.get(name, MISSING), path)
                for name in {**self.fields, **other.fields}
            }
            return Kind(fields=fields, is_file=self.is_file or other.is_file)
        if self.item and other.item:
            size = self.size if self.size == other.size else None
            return Kind(item=self.item.merged(other.item, path), size=size, has_gaps=has_gaps)
        if self.classes and other.classes and self.classes != other.classes:
            problem = (
                f"the classes are {listing(other.classes, 4)} here, but {listing(self.classes, 4)} before."
            )
            return refused(problem, "Read the two apart, and map one's labels to the other's.", path)
        if self.type and other.type and (common := _common(self.type, other.type)):
            return Kind(common, has_gaps=has_gaps, classes=self.classes or other.classes)
        problem = f"the column is {other} here, but {self} before."
        return refused(problem, "Give it one type, or leave it out of features=[...].", path)

    @property
    def is_unseen(self) -> bool:
        return self.type == pa.null()

    def at(self, path: Path) -> "Kind | None":
        """What lies there, inside any lists."""
        if self.item:
            return self.item.at(path)
        if not path or self.refusal or self.is_unseen:
            return self
        return self.fields[path[0]].at(path[1:]) if self.fields and path[0] in self.fields else None

    def __str__(self) -> str:
        if self.item or self.fields is not None:
            return f"a list of {self.item}".replace("of a ", "of ") if self.item else "a struct"
        return (
            "text"
            if is_text(self.type)
            else {"double": "float64", "float": "float32"}.get(str(self.type), str(self.type))
        )


UNSEEN, MISSING = Kind(pa.null()), Kind(pa.null(), has_gaps=True)


def refused(problem: str, advice: str, path: str | None = None) -> Kind:
    return Kind(refusal=DataError(problem, advice, path=path))


def nodes(type: Any, path: Path = (), in_list: bool = False) -> Iterator[tuple[Any, Path, bool]]:
    """The type and all within it, depth first as files have them: each with its path, and if it is listed."""
    yield (type := stored(type)), path, in_list
    for field in map(type.field, range(type.num_fields)):
        is_named = types.is_struct(type)
        yield from nodes(field.type, (*path, field.name) if is_named else path, in_list or not is_named)


def stored(type: Any) -> Any:
    while isinstance(type, pa.BaseExtensionType):
        type = type.storage_type
    return type


def is_list(type: Any) -> bool:
    """A map is a list of keys and values."""
    return bool(types.is_nested(type) and type.num_fields == 1 and hasattr(type, "value_type")) or bool(
        types.is_map(type)
    )


def is_text(type: Any) -> bool:
    return type.id in _TEXTS


def is_view(type: Any) -> bool:
    return type.id in _VIEWS


def is_time(type: Any) -> bool:
    return bool(types.is_temporal(type) and not types.is_interval(type))


def unit_of(type: Any) -> str | None:
    """What a time's integer counts."""
    if type is None or not is_time(type):
        return None
    if types.is_date(type):
        return f"{'days' if type.bit_width == 32 else 'milliseconds'} since 1970-01-01"
    unit = ("", "milli", "micro", "nano")[_UNITS.index(type.unit)] + "seconds"
    if types.is_timestamp(type):
        return f"{unit} since 1970-01-01{' UTC' * bool(type.tz)}"
    return unit + " since midnight" * types.is_time(type)


def dtype_of(type: Any) -> Any:
    """That of a single value's leaf, or None if it has none. A long decimal is kept exact, as text."""
    if types.is_null(type) or is_text(type):
        return "bytes"
    if types.is_decimal(type):
        return "float64" if type.precision <= _FLOAT_DIGITS else "bytes"
    if is_time(type):
        return f"int{type.bit_width}"
    if types.is_boolean(type):
        return "bool"
    kind = "float" if types.is_floating(type) else "uint" if types.is_unsigned_integer(type) else "int"
    return f"{kind}{type.bit_width}" if types.is_floating(type) or types.is_integer(type) else None


def _common(a: Any, b: Any) -> Any:
    """The type that holds the values of both, if there is one."""
    if a == b:
        return a
    if all(types.is_integer(each) or types.is_floating(each) for each in (a, b)):
        common = np.result_type(dtype_of(a), dtype_of(b))
        is_lossy = common.kind == "f" and types.is_integer(a) and types.is_integer(b)
        return None if is_lossy else pa.from_numpy_dtype(common)
    if types.is_decimal(a) and types.is_decimal(b):
        return max(a, b, key=lambda each: each.precision)
    if any(family(a) and family(b) for family in (types.is_timestamp, types.is_duration, types.is_time)):
        is_alike = bool(getattr(a, "tz", None)) == bool(getattr(b, "tz", None))
        return max(a, b, key=lambda each: _UNITS.index(each.unit)) if is_alike else None
    return None
