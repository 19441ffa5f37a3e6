"""Finding out which features records hold, with no schema to go by."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from feedline.core.column import RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import DataError
from feedline.core.kernel import kernel
from feedline.core.spec import VARIES, Spec
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.bits import readable
from feedline.formats.tfrecord.example.tidy import extents, tidy
from feedline.formats.tfrecord.example.wire import CONTEXT, IRREGULAR, KIND_NAMES, LISTS, NOWHERE, UNSET

_ENTRY = np.dtype(
    [
        (name, "i8")
        for name in ("hash", "row", "key", "key_size", "section", "kinds", "shortest", "longest", "steps")
    ]
)


def not_an_example(row: int) -> DataError:
    return DataError(
        "this record is not an Example or a SequenceExample.",
        "To get each record's bytes, whatever they hold, write:  fl.read_records(files)",
        row=row,
    )


@dataclass(frozen=True)
class Sighting:
    """What was seen of one feature, or feature list."""

    key: str
    is_list: bool
    present: int  # The records that have the key.
    kinds: Counter[str]  # How many of them give it each kind: "bytes", "float32" or "int64".
    lengths: tuple[int, int] | None  # The fewest and most values in a record, or in a step if there is any.
    steps: tuple[int, int]  # The fewest and most steps of a feature list.

    @property
    def kind(self) -> str:
        """The most common kind, or "bytes" if it never had one."""
        return max(sorted(self.kinds), key=self.kinds.__getitem__, default="bytes")

    def spec(self, records: int) -> Spec:
        """The narrowest spec that fits, given the number of records that were looked at."""
        shortest, longest = self.lengths or (1, 1)
        fixed = shortest == longest > 0 and (self.is_list or self.present == records)
        unknown = VARIES if self.is_list else Dim(feature=self.key)
        shape = [unknown] if not fixed else [] if longest == 1 else [longest]
        return Spec(self.kind, [Dim("steps", feature=self.key), *shape] if self.is_list else shape)

    def __add__(self, other: "Sighting") -> "Sighting":
        lengths = [*(self.lengths or ()), *(other.lengths or ())]
        return Sighting(
            self.key,
            self.is_list,
            self.present + other.present,
            self.kinds + other.kinds,
            (min(lengths), max(lengths)) if lengths else None,
            (min(self.steps + other.steps), max(self.steps + other.steps)),
        )


@dataclass(frozen=True)
class Survey:
    """What was seen in some records. Surveys add up."""

    records: int = 0
    sightings: dict[tuple[str, bool], Sighting] = field(default_factory=dict)  # By `key` and `is_list`.

    @classmethod
    def of(cls, payloads: RaggedColumn) -> "Survey":
        """Survey every payload. Raises a `DataError` with the row of one that is not an Example."""
        bad, entries = _entries(payloads)
        irregular = bad if bad < payloads.rows else None
        for with_lists in (True, False):  # To an Example, field 2 is unknown and may hold anything.
            if bad < payloads.rows:
                payloads = tidy(payloads, with_lists)
                bad, entries = _entries(payloads)
        if bad < payloads.rows:
            raise not_an_example(bad)
        if irregular is not None and entries.size and not entries["kinds"].any():
            raise not_an_example(irregular)  # Protobuf is lenient enough to read many other messages so.
        return cls(payloads.rows, {(s.key, s.is_list): s for s in _sightings(payloads.values, entries)})

    @property
    def features(self) -> dict[str, Sighting]:
        """The sightings by name: the key, with `_list` added to a feature list that shares its key."""
        named: dict[str, Sighting] = {}
        for key, is_list in sorted(self.sightings, key=lambda both: both[::-1]):
            name = key
            while name in named:
                name += "_list"
            named[name] = self.sightings[key, is_list]
        return named

    def __add__(self, other: "Survey") -> "Survey":
        both = {
            key: each + other.sightings[key] for key, each in self.sightings.items() if key in other.sightings
        }
        return Survey(self.records + other.records, self.sightings | other.sightings | both)


def _entries(payloads: RaggedColumn) -> tuple[int, np.ndarray]:
    """The first irregular row, and the entries before it."""
    count = 64 * payloads.rows
    while True:
        entries = np.empty(count, _ENTRY)
        row, count = _list_entries(readable(payloads.values), extents(payloads), entries)
        if count <= entries.size:
            return row, entries[:count]


def _sightings(data: np.ndarray, entries: np.ndarray) -> list[Sighting]:
    if not entries.size:
        return []
    order = np.argsort(entries["hash"], kind="stable")
    hashes, rows = entries["hash"][order], entries["row"][order]
    is_last = np.append((hashes[1:] != hashes[:-1]) | (rows[1:] != rows[:-1]), True)  # The last entry wins.
    order, hashes = order[is_last], hashes[is_last]
    firsts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    kinds, steps = entries["kinds"][order], entries["steps"][order]
    totals = np.array(
        [
            np.diff(firsts, append=order.size),
            np.minimum.reduceat(entries["shortest"][order], firsts),
            np.maximum.reduceat(entries["longest"][order], firsts),
            np.minimum.reduceat(steps, firsts),
            np.maximum.reduceat(steps, firsts),
            *(np.add.reduceat(kinds >> kind & 1, firsts) for kind in KIND_NAMES),
        ]
    )
    sightings = []
    for first, total in zip(entries[order[firsts]], totals.T.tolist(), strict=True):
        present, shortest, longest, fewest, most, *counts = total
        try:
            key = data[first["key"] :][: first["key_size"]].tobytes().decode()
        except UnicodeDecodeError:
            raise not_an_example(int(first["row"])) from None
        found = +Counter(dict(zip(KIND_NAMES.values(), counts, strict=True)))
        lengths = (shortest, longest) if shortest <= longest else None
        sightings.append(
            Sighting(key, bool(first["section"] == LISTS), present, found, lengths, (fewest, most))
        )
    return sightings


@kernel
def _list_entries(data: np.ndarray, records: np.ndarray, entries: np.ndarray) -> tuple[int, int]:
    """Describe as many entries as fit. Returns the first irregular row and the number of entries."""
    found = 0
    for row in range(records.shape[1]):
        at, stop = records[0, row], records[0, row] + records[1, row]
        while at < stop:
            section, at, section_end = wire.delimited(data, at, stop)
            if section != CONTEXT and section != LISTS:
                return row, found
            while at < section_end:
                key, key_size, kind, start, at = wire.entry(data, at, section_end, section)
                kinds, shortest, longest, steps, end = 0, NOWHERE, 0, 0, at
                while section == CONTEXT or start < at:  # A feature is like a list of one step.
                    if section == LISTS:
                        tag, start, end = wire.delimited(data, start, at)
                        kind, start = wire.feature(data, start, end) if tag == wire.FIRST else (IRREGULAR, at)
                    count = IRREGULAR if kind == IRREGULAR else wire.count_values(data, kind, start, end)
                    if count == IRREGULAR:
                        return row, found
                    kinds, steps, start = kinds | (kind != UNSET) << kind, steps + 1, end
                    shortest, longest = min(shortest, count), max(longest, count)
                    if section == CONTEXT:
                        break
                if kind == IRREGULAR:
                    return row, found
                if found < entries.size:
                    new = entries[found]
                    new.hash, new.row = wire.key_hash(data, key, key_size, section), row
                    new.key, new.key_size, new.section = key, key_size, section
                    new.kinds, new.shortest, new.longest, new.steps = kinds, shortest, longest, steps
                found += 1
    return records.shape[1], found
