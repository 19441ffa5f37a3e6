"""The schema of some files: as declared, as their writer recorded it, or inferred from their records."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, DataError
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord import sidecar
from feedline.formats.tfrecord.example.survey import Survey
from feedline.formats.tfrecord.records.framing import OVERHEAD
from feedline.formats.tfrecord.records.payloads import payloads_of
from feedline.formats.tfrecord.schema import Schema

_EVERYTHING = 32 << 20  # Files that total less are read whole, unless they inflate to far more.
_SAMPLE = 8 << 20
_SAMPLED_FILES = 16
_INDEXED = 1 << 30  # Up to here an index is quick to build, and lets the sample reach into each file.
_FEWEST_RECORDS = 32
_MOST_DAMAGE = 100
_STEP = 512 << 10  # The least that is looked at between two looks at the budget.


def schema_for(
    files: Source, features: Any, feature_lists: Any = None, *, skip_damaged: bool = False
) -> Schema:
    """The schema that `read_tfrecords` means by `features` and `feature_lists`."""
    if isinstance(features, Mapping) and isinstance(feature_lists, Mapping | None):
        return Schema.declared(features, feature_lists)
    given = {"features": features, "feature_lists": feature_lists}
    declared = {argument: each for argument, each in given.items() if isinstance(each, Mapping) and each}
    names = [name for argument, each in given.items() for name in _names(argument, each)]
    found = sidecar.schema_of(files) or Schema.inferred(survey(files, skip_damaged=skip_damaged))
    if features is None and feature_lists is None:
        return found
    if features is None:
        names += [name for name, each in found.features.items() if not getattr(each, "is_list", False)]
    if not names and not declared:
        raise ArgumentError("no feature is named.", "Name at least one, or leave features out to read all.")
    selected = found.select(names)
    if not declared:
        return selected
    more = Schema.declared(declared.get("features"), declared.get("feature_lists"))
    return replace(more, features=selected.features | more.features)


def survey(files: Source, *, skip_damaged: bool = False) -> Survey:
    """What a sample of the records holds: all of them if they are few, or else some from all over.

    Damage is raised only if it leaves nothing to go by. Otherwise reading will meet it in its turn.
    """
    sampler = _Sampler(files, skip_damaged)
    total = sum(size if size >= 0 else _EVERYTHING for size in files.sizes)
    filled = [number for number, size in enumerate(files.sizes) if size]
    if total < _EVERYTHING:
        sampler.from_start(filled, 4 * _EVERYTHING)
    elif total < _INDEXED and files.is_cheap:
        with contextlib.suppress(DataError):
            sampler.from_all_over(total)
    if total >= _EVERYTHING and not sampler.seen.records:
        groups = np.array_split(filled, min(len(filled), _SAMPLED_FILES))
        for group in groups:  # Each but the first is read from its last file, so that both ends are seen.
            sampler.from_start(group if group is groups[0] else group[::-1], _SAMPLE // len(groups))
    if sampler.damage and not sampler.seen.sightings:
        raise sampler.damage[0]
    return sampler.seen


def _names(argument: str, given: Any) -> list[str]:
    if given is None or isinstance(given, Mapping):
        return []
    names: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(
            f"{argument} must be a dict of specs or a list of names, not {given!r}.",
            f"Write {argument}={{'label': 'int64[]'}}, or {argument}=['label'].",
        )
    return sorted(names) if isinstance(given, set | frozenset) else names


class _Sampler:
    def __init__(self, files: Source, skip_damaged: bool) -> None:
        self.files, self.skip_damaged = files, skip_damaged
        self.seen = Survey()
        self.damage: list[DataError] = []

    def from_all_over(self, total: int) -> None:
        count, take = int(self.files.counts().sum()), self.files.taker(())
        wanted = min(count, max(count * _SAMPLE // total, _FEWEST_RECORDS))
        # A random record from each stretch, since a fixed step could keep time with a pattern in the data.
        edges = np.linspace(0, count, wanted + 1).astype(np.int64)
        numbers = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        numbers[0], numbers[-1] = 0, count - 1
        self.seen = sum((self._look(take(part)) for part in np.array_split(numbers, 8)), Survey())

    def from_start(self, order: Iterable[int], budget: int) -> None:
        """Look at these files in turn, until about `budget` bytes have been seen."""
        enough = self.seen.records + _FEWEST_RECORDS // 8
        try:
            with contextlib.closing(self._chunks(order)) as chunks:
                for chunk, size in chunks:
                    for survey in self._good_parts(chunk):
                        self.seen += survey
                    budget -= size
                    if budget <= 0 and self.seen.records >= enough:
                        break
        except DataError as error:
            if not error.is_damage:
                raise
            self.damage.append(error)

    def _chunks(self, order: Iterable[int]) -> Generator[tuple[Chunk, int], None, None]:
        """The raw records, and now and then how many bytes have gone by since the last time."""
        size = 0
        for number in order:
            for piece in self.files.pieces(int(number), (), tolerant=self.skip_damaged):
                if piece.error:
                    self._note(piece.error)
                elif piece.raw:
                    size += int(piece.raw.columns[0].sizes.sum()) + OVERHEAD * piece.rows
                    told = size if size >= _STEP else 0
                    yield piece.raw, told
                    size -= told

    def _good_parts(self, raw: Chunk) -> Iterator[Survey]:
        try:
            yield self._look(raw)
        except DataError as error:
            if raw.rows == 1:
                self._note(error)
                return
            for half in slice(raw.rows // 2), slice(raw.rows // 2, None):
                yield from self._good_parts(raw.take(half))

    def _note(self, error: DataError) -> None:
        self.damage.append(error)
        if not self.skip_damaged or len(self.damage) > _MOST_DAMAGE:
            raise error

    @staticmethod
    def _look(chunk: Chunk) -> Survey:
        with chunk.locating():
            return Survey.of(payloads_of(chunk).columns[0].ragged())
