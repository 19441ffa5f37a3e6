"""One pass over some files, and what it finds out about each feature."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.cli import contents
from feedline.cli.contents import Content
from feedline.cli.files import Parsed, readable
from feedline.cli.layout import SAMPLE
from feedline.core.chunk import Chunk
from feedline.core.column import Column, entries, nest
from feedline.core.errors import DataError
from feedline.core.spec import Spec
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
    """What is in some records.

    Attributes:
        payloads: The records as byte strings.
        stranger: The error for the first record that is not an Example. With one, no features are known.
        first: Each feature's values in the first few records.
    """

    def __init__(self, chunks: Iterable[Chunk], written: Schema | None) -> None:
        self.records, self.survey, self.payloads = 0, Survey(), Tally()
        self.tallies: dict[tuple[str, bool], Tally] = {}
        self.stranger: DataError | None = None
        self._written = written
        first: list[Chunk] = []
        for chunk in chunks:
            if self.records < SAMPLE:
                first.append(chunk.take(slice(SAMPLE - self.records)).compact())
            self.records += chunk.rows
            self.payloads.add(nest(chunk.columns[0]), Spec("bytes[]"))
            if not self.stranger:
                self._add(chunk)
        if self.stranger:
            self.survey = Survey()
        self.schema = written or readable(self.survey)
        self.first: dict[str, list[Any]] = {}
        if first and self.schema.features:
            parsed = Parsed.of(Chunk.concatenate(first), self.schema)
            self.first = {name: parsed.values(name) for name in parsed.columns}

    def tally(self, name: str) -> Tally:
        return self.tallies.get(_identity(self.schema.features[name]), Tally())

    def present(self, name: str) -> int:
        """How many records have the feature."""
        seen = self.survey.sightings.get(_identity(self.schema.features[name]))
        return seen.present if seen else 0

    def content(self, name: str) -> Content | None:
        """What the feature's values are, if there is more to say than that they are numbers."""
        spec, tally = self.schema.features[name].spec, self.tally(name)
        if not spec.is_bytes:
            is_flat = spec.rank == 1 and self.first and spec.dtype.kind != "c"
            return contents.of_pixels(name, self.first, spec.is_static) if is_flat else None
        found = contents.of_strings(f"example[{name!r}]", tally.strings, tally.low == tally.high)
        if spec.rank or not tally.low:  # No one call decodes a list of strings, or an empty one.
            return Content(found.kind, found.detail)
        if found.kind == "binary":
            return contents.of_pixels(name, self.first, tally.low == tally.high) or found
        return found

    def _add(self, chunk: Chunk) -> None:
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
