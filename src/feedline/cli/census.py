"""One pass over some files, and what it finds out about each feature."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.cli import contents
from feedline.cli.contents import Content
from feedline.cli.files import Parsed, readable
from feedline.cli.layout import SAMPLE
from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.column import Column, entries, nest
from feedline.core.errors import DataError
from feedline.core.ragged import to_values
from feedline.core.spec import Spec
from feedline.core.tree import Tree
from feedline.formats.tfrecord.example.survey import Survey
from feedline.formats.tfrecord.schema import Schema


@dataclass
class Tally:
    """The range of a feature's numbers, or of its strings' sizes."""

    low: Any = None
    high: Any = None
    not_finite: int = 0
    strings: list[bytes] = field(default_factory=list)  # The first few that are not empty.

    def add(self, column: Column, spec: Spec) -> None:
        while spec.is_nested:
            column, spec = entries(column), spec.item()
        if spec.is_bytes:
            strings = entries(column)
            values = strings.sizes
            wanted = np.flatnonzero(values)[: SAMPLE - len(self.strings)]
            self.strings += [strings.row(row).tobytes() for row in wanted]
        else:
            values = column.packed().values
            finite = np.isfinite(values)
            self.not_finite += values.size - int(finite.sum())
            values = values[finite & (values.dtype.kind != "c")]
        if values.size:
            before = [] if self.low is None else [self.low, self.high]
            self.low, self.high = min([values.min(), *before]), max([values.max(), *before])


class Census:
    """What is in the elements of some chunks.

    Attributes:
        first: Each feature's values in the first few records.
        paths: The keys that lead to each feature in an element.
    """

    def __init__(self, chunks: Iterable[Chunk], spec: Tree) -> None:
        self.specs: dict[str, Spec] = dict(tree.named_leaves(spec))
        self.paths = dict(zip(self.specs, tree.flatten(spec)[1].paths(), strict=True))
        self._tallies = {name: Tally() for name in self.specs}
        self._lengths: dict[str, set[int]] = {name: set() for name in self.specs}
        self._empty = dict.fromkeys(self.specs, 0)
        self.first: dict[str, list[Any]] = {}
        if first := self._count(chunks):
            for leaf, (name, each) in enumerate(self.specs.items()):
                self.first[name] = list(to_values(first.columns[leaf], each))

    def tally(self, name: str) -> Tally:
        return self._tallies[name]

    def extent(self, name: str) -> dict[str, Any]:
        """How many records have the feature, and how long it is."""
        lengths = {"lengths": [min(seen), max(seen)]} if (seen := self._lengths[name]) else {}
        return {"present": self.records - self._empty[name], **lengths}

    def code(self, name: str) -> str:
        return "example" + "".join(f"[{key!r}]" for key in self.paths.get(name, [name]))

    def content(self, name: str) -> Content | None:
        """What the feature's values are, if there is more to say than that they are numbers."""
        spec, tally = self.specs[name], self.tally(name)
        outer = {key: values for key, values in self.first.items() if self.code(key) == f"example[{key!r}]"}
        if not spec.is_bytes:
            is_flat = spec.rank == 1 and name in outer and spec.dtype.kind != "c"
            return contents.of_pixels(name, outer, spec.is_static) if is_flat else None
        found = contents.of_strings(self.code(name), tally.strings, tally.low == tally.high)
        if spec.rank or not tally.low:  # No one call decodes a list of strings, or an empty one.
            return Content(found.kind, found.detail)
        if found.kind == "binary" and name in outer:
            return contents.of_pixels(name, outer, tally.low == tally.high) or found
        return found

    def _count(self, chunks: Iterable[Chunk]) -> Chunk | None:
        """Go through them all. Gives the first few records."""
        self.records, first = 0, []
        for chunk in chunks:
            if self.records < SAMPLE:
                first.append(chunk.take(slice(SAMPLE - self.records)).compact())
            self.records += chunk.rows
            self._add(chunk)
        return Chunk.concatenate(first) if first else None

    def _add(self, chunk: Chunk) -> None:
        for leaf, (name, spec) in enumerate(self.specs.items()):
            self._tallies[name].add(column := chunk.columns[leaf], spec)
            if spec.rank and not isinstance(spec.shape[0], int):
                lengths = column.shapes[:, 0]
                self._lengths[name] |= {int(lengths.min()), int(lengths.max())}
                self._empty[name] += int((lengths == 0).sum())


class PayloadCensus(Census):
    """What is in some payloads, whose features are known only once all have been seen.

    Attributes:
        payloads: The records as byte strings.
        stranger: The error for the first record that is not an Example. With one, no features are known.
    """

    def __init__(self, chunks: Iterable[Chunk], written: Schema | None) -> None:
        self.survey, self.payloads = Survey(), Tally()
        self.tallies: dict[tuple[str, bool], Tally] = {}
        self.stranger: DataError | None = None
        self._written = written
        first = self._count(chunks)
        if self.stranger:
            self.survey = Survey()
        self.schema = written or readable(self.survey)
        self.specs = {name: feature.spec for name, feature in self.schema.features.items()}
        self.paths, self.first = {}, {}
        if first and self.schema.features:
            parsed = Parsed.of(first, self.schema)
            self.first = {name: parsed.values(name) for name in parsed.columns}

    def tally(self, name: str) -> Tally:
        return self.tallies.get(_identity(self.schema.features[name]), Tally())

    def extent(self, name: str) -> dict[str, Any]:
        sighting = self.survey.sightings.get(_identity(self.schema.features[name]))
        facts: dict[str, Any] = {"present": sighting.present if sighting else 0}
        if (seen := self.survey.features.get(name)) and seen.is_list:
            facts["steps"] = list(seen.steps)
        elif seen and not self.specs[name].is_static:
            facts["lengths"] = list(seen.lengths or (0, 0))
        return facts

    def _add(self, chunk: Chunk) -> None:
        self.payloads.add(nest(chunk.columns[0]), Spec("bytes[]"))
        if self.stranger:
            return
        try:
            parsed = Parsed.of(chunk, self._written)
        except DataError as error:
            if self._written:
                raise
            self.stranger = error
            return
        self.survey += parsed.survey
        for name, feature in parsed.schema.features.items():
            self.tallies.setdefault(_identity(feature), Tally()).add(parsed.columns[name], feature.spec)


def _identity(feature: Any) -> tuple[str, bool]:
    return feature.key, feature.is_list
