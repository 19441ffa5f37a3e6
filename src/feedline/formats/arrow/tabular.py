"""What the formats of tables share: a schema that is merged from some of the files, and holds for all."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from feedline.core import tree
from feedline.core.errors import DataError
from feedline.formats.arrow.kinds import UNSEEN, Kind, unit_of
from feedline.formats.arrow.schema import Features, Schema, check_named, kind_of
from feedline.formats.feature import Feature
from feedline.formats.format import Format
from feedline.storage import faults
from feedline.storage.file import File
from feedline.storage.threads import side_by_side

T = TypeVar("T")

_FEW, _SAMPLED = 32, 8  # Of more than a few files, so many are looked at.
ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)  # The last is for a damaged name.


@dataclass(frozen=True, eq=False)
class Keeping(Format):
    infer_all: bool = dataclasses.field(default=False, kw_only=True)  # Every record has a say in the spec.

    @functools.cached_property
    def kept(self) -> dict[Any, Any]:
        """What this process has worked out, and need not again."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Tabular(Keeping):
    features: Features = None
    text: tuple[str, ...] = ()  # The columns that are given as text, whatever they hold.
    schema: Schema = dataclasses.field(default_factory=lambda: Schema(UNSEEN))

    damage = ARROW_ERRORS

    def kind(self, file: File) -> Kind:
        """That of the file's rows."""
        raise NotImplementedError

    def for_features(self, features: Mapping[str, Feature | None]) -> Self:
        return replace(self, features=features)

    def for_files(self, files: Sequence[File]) -> Self:
        return self.merging(surveyed(self.kind, files if self.infer_all else sampled(files)))

    def merging(self, kinds: Iterable[tuple[File, Kind]]) -> Self:
        """The format whose schema holds the rows of these files."""
        kind = UNSEEN
        for file, own in kinds:
            kind = kind.merged(own.as_text(self.text), file.path)
        check_named(self.text, (schema := Schema(kind, self.features, self.text)).paths)
        return replace(self, schema=schema)

    def spec(self, file: File) -> tree.Tree:
        return self.schema.spec()

    def class_names(self, file: File) -> Any:
        return self.schema.class_names()

    def notes(self) -> dict[str, str]:
        """What the integers of some leaves count."""
        return {name: unit for name in self.schema.paths if (unit := unit_of(self.schema.leaf(name).type))}

    def check(self, schema: Any, names: Sequence[str]) -> None:
        """Raise unless a file with this Arrow schema can give these leaves."""
        checked = self.kept.setdefault(tuple(names), [])
        if not any(schema.equals(each, check_metadata=True) for each in checked):
            self.schema.check(kind_of(schema).as_text(self.text), names)
            checked[:] = [schema, *checked[:3]]


def sampled(files: Sequence[File]) -> list[File]:
    """All of a few files, or some from all over."""
    count = len(files) if len(files) <= _FEW else _SAMPLED
    return [files[number] for number in np.linspace(0, len(files) - 1, count).round().astype(int)]


def surveyed(look: Callable[[File], T], files: Sequence[File]) -> list[tuple[File, T]]:
    """What `look` finds in each file. Damage is raised only if all have it: reading meets it in its turn."""

    def tried(file: File, cancel: Any) -> T | DataError:
        try:
            try:
                return look(file.serving(cancel))
            except ARROW_ERRORS as cause:
                raise DataError(f"the data is damaged: {faults.reason(cause)}.", faults.RECOVER) from cause
        except DataError as error:
            error.path = error.path or file.path
            if not error.is_damage:
                raise
            return error

    with contextlib.closing(side_by_side(tried, files)) as results:
        found = list(zip(files, results, strict=True))
    if not (whole := [(file, each) for file, each in found if not isinstance(each, DataError)]):
        raise next(each for _, each in found if isinstance(each, DataError))
    return whole
