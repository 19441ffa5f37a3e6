"""A table's columns as an element's tree."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyarrow import types

from feedline.core import tree
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.text import did_you_mean, listing
from feedline.formats.arrow.hugging_face import described
from feedline.formats.arrow.kinds import MISSING, Kind, Path, dtype_of, nodes
from feedline.formats.arrow.values import Values
from feedline.formats.feature import Feature
from feedline.formats.grouping import grouped_spec

Features = Mapping[str, Feature | None] | None


def kind_of(schema: Any, gaps: Iterable[bool] | None = None) -> Kind:
    """The kind of a table's rows. `gaps` is for the nodes of each column in turn."""
    rows = pa.struct(list(schema))
    flags = [False for _ in nodes(rows)] if gaps is None else [False, *gaps]
    return described(Kind.of(rows, iter(flags)), schema.metadata)


def is_asked(path: Path, features: Features) -> bool:
    """Whether `features` names it, something within it, or something that it is in."""
    own = "/".join(path) + "/"
    return features is None or any(own.startswith(f"{key}/") or f"{key}/".startswith(own) for key in features)


@dataclass(frozen=True, eq=False)
class Schema:
    """What was seen of some tables, and what was asked of them."""

    seen: Kind
    features: Features = None
    text: Collection[str] = ()  # The leaves whose values are made text.

    @cached_property
    def kind(self) -> Kind:
        """With the declared columns that only other files may have."""
        kind, known = self.seen, self._paths(self.seen)
        for key, feature in (self.features or {}).items():
            if feature and feature.default is not None and key not in known:
                kind = _with_field(kind, tuple(key.split("/")))
        return kind

    @cached_property
    def paths(self) -> dict[str, Path]:
        """Of each leaf, by its name."""
        return self._paths(self.kind)

    def spec(self) -> tree.Tree:
        if not self.paths:
            raise DataError("the file has no columns.")
        return self._spec(self.kind, ())

    def class_names(self) -> Any:
        found = {name: list(self.leaf(name).classes) for name in self.paths}
        names = {name: each for name, each in found.items() if each and is_asked((name,), self.features)}
        return names if len(names) > 1 else next(iter(names.values()), None)

    def leaf(self, name: str) -> Kind:
        return self.kind.at(self.paths[name]) or MISSING

    def columns(self, arrays: Mapping[str, Any], rows: int, names: Sequence[str]) -> dict[str, Values]:
        """These leaves, of a table with those columns."""
        columns = {}
        for name in names:
            path, (kind, is_file) = self.paths[name], self._facts[name]
            array = arrays[path[0]] if path[0] in arrays else pa.nulls(rows)
            columns[name] = Values(array, path[1:], kind, is_file, name in self.text)
        return columns

    def needed(self, names: Sequence[str]) -> set[Path]:
        """The paths of the values that these leaves are made from."""
        beside = [(*self.paths[name][:-1], "path") for name in names if self._facts[name][1]]
        return {*(self.paths[name] for name in names), *beside}

    def closed(self, names: Collection[str]) -> set[Path]:
        """The structs that are wanted whole, so that a field of which nothing is known would be lost."""
        used, known = (
            {
                path[:n]
                for name, path in self.paths.items()
                if (name in names) == flag
                for n in range(len(path))
            }
            for flag in (True, False)
        )
        whole = [key for key, feature in (self.features or {}).items() if feature is None]
        return {
            path
            for path in used - known
            if self.features is None or any(f"{'/'.join(path)}/".startswith(f"{key}/") for key in whole)
        }

    def check(self, own: Kind, names: Sequence[str]) -> None:
        """Raise unless a table of the kind `own` can give these leaves."""
        merged = self.kind.merged(own)
        for name in names:
            found, feature = merged.at(self.paths[name]), (self.features or {}).get(name)
            if found and (why := found.refusal):
                raise DataError(why.problem, why.advice, feature=name)
            may_lack = self._has_gaps(self.paths[name]) or (feature and feature.default is not None)
            if not own.at(self.paths[name]) and not may_lack:
                advice = "To allow that, declare it as fl.Feature(spec, default=...)."
                raise DataError("the file has no such column.", advice, feature=name)
        for path in self.closed(names):
            known, found = self.kind.at(path), own.at(path)
            for name in (found and found.fields) or ():
                if known and name not in (known.fields or ()):
                    raise stranger((*path, name))

    @cached_property
    def _facts(self) -> dict[str, tuple[Any, bool]]:
        """Each leaf's type, and whether it is a file's bytes."""
        return {name: (self.leaf(name).type, name != "/".join(path)) for name, path in self.paths.items()}

    def _has_gaps(self, path: Path) -> bool:
        kind = self.kind
        while not kind.has_gaps and (kind.item or (path and kind.fields)):
            kind, path = (kind.item, path) if kind.item else ((kind.fields or {})[path[0]], path[1:])
        return kind.has_gaps

    def _is_file(self, kind: Kind, path: Path) -> bool:
        return kind.is_file and not any(key.startswith(f"{'/'.join(path)}/") for key in self.features or ())

    def _paths(self, kind: Kind, path: Path = ()) -> dict[str, Path]:
        if kind.item:
            return self._paths(kind.item, path)
        if kind.fields is None or self._is_file(kind, path):
            return {"/".join(path): (*path, "bytes") if kind.fields else path}
        paths: dict[str, Path] = {}
        for name, field in kind.fields.items():
            for key, each in self._paths(field, (*path, name)).items():
                if paths.setdefault(key, each) != each:
                    raise DataError(
                        "a column and a struct's field have this name.", "Rename one.", feature=key
                    )
        return paths

    def _spec(self, kind: Kind, path: Path) -> tree.Tree:
        if kind.refusal:
            return kind.refusal
        # Where the table does not settle the dtype, a declaration does.
        if feature := (self.features or {}).get("/".join(path)):
            leaf = kind.at(())
            if leaf and leaf.type and (leaf.is_unseen or types.is_decimal(leaf.type)):
                return (
                    Spec(feature.spec) if kind is leaf or not path else Spec(Spec(feature.spec).dtype, [None])
                )
        if kind.fields is not None:
            if self._is_file(kind, path):
                return self._spec(kind.fields["bytes"], path)
            return {name: self._spec(field, (*path, name)) for name, field in kind.fields.items()}
        if kind.item:  # The fields of a list of structs have one length.
            size = Dim() if kind.has_gaps or kind.size is None else kind.size
            return tree.map_leaves(
                lambda each: grouped_spec([size], each) if isinstance(each, Spec) else each,
                self._spec(kind.item, path),
            )
        single = Spec(dtype_of(kind.type), [])
        return single.with_outer([None]) if kind.has_gaps and single.dtype.kind != "f" else single


def check_named(text: Sequence[str], known: Collection[str]) -> None:
    for name in text:
        if name not in known:
            problem = f"text names {name!r}, which is no column.{did_you_mean(name, known)}"
            raise ArgumentError(problem, f"The columns are {listing(known, 40)}.")


def stranger(path: Path) -> DataError:
    return DataError(
        "this column is not among those that were found when the pipeline was built, from a sample.",
        "Name those to read: features=[...]. To read this one too, declare it: fl.Feature(spec, default=...)",
        feature="/".join(path),
    )


def _with_field(kind: Kind, path: Path) -> Kind:
    if kind.item:
        return replace(kind, item=_with_field(kind.item, path))
    if not path or (kind.fields is None and not kind.is_unseen):
        return kind
    fields = dict(kind.fields or {})
    return Kind(fields=fields | {path[0]: _with_field(fields.get(path[0], MISSING), path[1:])})
