"""A folder's `dataset_info.json`: which shards there are, and which records a split names."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from feedline.core.errors import ArgumentError, DataError
from feedline.core.text import counted, did_you_mean, listing
from feedline.storage.small_files import read_small
from feedline.storage.stores import is_url, store_of

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_BOUND = r"(-?\d[\d_]*(?:\.\d+)?)(%|shard)?"
_PART = re.compile(rf"([\w-]+)(?:\[(?:(?:{_BOUND})?:(?:{_BOUND})?|(-?\d+)shard)\])?")
_FORMATS = ("tfrecord", "array_record", "parquet")
_MOST_SHARDS = 1_000_000


@dataclass(frozen=True)
class Folder:
    path: str
    options: Mapping[str, Any] | None = None

    def file(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}"

    def read(self, name: str) -> bytes | None:
        return read_small(self.file(name), self.options)

    @contextlib.contextmanager
    def parsing(self, name: str) -> Iterator[Any]:
        """The content of a JSON file, or None. What goes wrong in using it is blamed on the file."""
        text = self.read(name)
        try:
            yield None if text is None else json.loads(text)
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
            problem = f"this is not what TensorFlow Datasets writes ({type(error).__name__}: {error})."
            advice = "To read the records as they are stored, write fl.read_tfrecords(folder)."
            raise DataError(problem, advice, path=self.file(name)) from None

    def absent(self, paths: list[str]) -> list[str]:
        store = store_of(self.path, dict(self.options or {}))
        if is_url(self.path):
            store.listing(self.path)  # One request answers for all of them.
        return [path for path in paths if store.file(path) is None]


@dataclass(frozen=True)
class Slice:
    """Some consecutive records of a split."""

    paths: list[str]  # The shards that hold them.
    count: int  # 0 also where the metadata does not say.
    skip: int = 0
    take: int | None = None  # None for all the rest.


@dataclass(frozen=True)
class Split:
    paths: list[str]
    lengths: list[int]  # Each shard's records. Empty in the oldest folders.
    format: str

    @property
    def whole(self) -> Slice:
        return Slice(self.paths, sum(self.lengths))

    def between(self, start: int, stop: int) -> Slice:
        edges = [0, *itertools.accumulate(self.lengths)]
        used = [n for n in range(len(self.paths)) if edges[n] < stop and edges[n + 1] > start]
        if start >= stop or not used:
            return Slice([], 0)
        take = None if stop == edges[used[-1] + 1] else stop - start
        return Slice(self.paths[used[0] : used[-1] + 1], stop - start, start - edges[used[0]], take)

    def position(self, number: str, unit: str | None) -> int:
        """The record that a bound of a slice stands for."""
        total = sum(self.lengths)
        if unit == "shard":
            return sum(self.lengths[: int(number)])
        place = round(float(number) * total / 100) if unit == "%" else int(number)
        if abs(place) > total:
            raise ArgumentError(
                f"the bound {number}{unit or ''} lies outside a split of {counted(total, 'record')}."
            )
        return place + total if place < 0 else place


def splits_of(folder: Folder) -> dict[str, Split]:
    with folder.parsing("dataset_info.json") as info:
        if info is None:
            raise _not_prepared(folder)
        kinds = [info.get("fileFormat") or "tfrecord", *info.get("alternativeFileFormats", ())]
        if not (kind := next((each for each in kinds if each in _FORMATS), None)):
            advice = f"Prepare it again with a file_format among {listing(_FORMATS)}."
            raise DataError(f"this dataset is stored as {kinds[0]!r}.", advice, path=folder.path)
        return {each["name"]: _split(folder, info["name"], kind, each) for each in info.get("splits", [])}


def slices(splits: dict[str, Split], text: str) -> list[Slice]:
    """The records that a split such as `train[:80%]+test` names."""
    if text == "all" and "all" not in splits:
        return [split.whole for split in splits.values() if split.paths]
    examples = (
        "Write a name with an optional slice: 'train', 'train[:80%]', 'train[100:200]' or 'train+test'."
    )
    parts = (
        [_PART.fullmatch(part) for part in "".join(text.split()).split("+")]
        if isinstance(text, str)
        else [None]
    )
    try:
        found = [_slice(splits, *part.groups()) for part in parts]  # type: ignore[union-attr]
    except ArgumentError:
        raise
    except (AttributeError, ValueError):
        raise ArgumentError(f"{text!r} is not a split.", examples) from None
    if not (filled := [each for each in found if each.paths]):
        raise ArgumentError(f"the split {text!r} has no records.", "Widen its bounds, which are rounded.")
    return filled


def _slice(splits: dict[str, Split], name: str, *bounds: Any) -> Slice:
    if name not in splits:
        problem = f"this dataset has no split {name!r}.{did_you_mean(name, splits)}"
        raise ArgumentError(problem, f"Its splits are {listing(splits)}.")
    split, (start, start_unit, stop, stop_unit, shard) = splits[name], bounds
    if not any(bounds):
        return split.whole
    if not split.lengths:
        advice = "Read the whole split, and cut it with ds.skip(n) and ds.take(n)."
        raise ArgumentError(f"the metadata does not say how many records {name!r} has.", advice)
    if shard:
        if not -len(split.paths) <= int(shard) < len(split.paths):
            raise ArgumentError(
                f"there is no shard {shard}: {name!r} has {counted(len(split.paths), 'shard')}."
            )
        return Slice([split.paths[int(shard)]], split.lengths[int(shard)])
    if start_unit and stop_unit and start_unit != stop_unit:
        raise ValueError(bounds)
    unit = start_unit or stop_unit
    return split.between(
        split.position(start or "0", unit), split.position(stop, unit) if stop else sum(split.lengths)
    )


def _split(folder: Folder, dataset: str, kind: str, info: Any) -> Split:
    lengths = [int(length) for length in info.get("shardLengths", [])]
    count = len(lengths) or int(info.get("numShards", 0))
    if count > _MOST_SHARDS:
        raise ValueError(f"{count} shards")

    def path(number: int) -> str:
        index, total = (f"{each:0{max(5, len(str(count)))}}" for each in (number, count))
        values = {"DATASET": dataset, "SPLIT": info["name"], "FILEFORMAT": kind, "SHARD_INDEX": index}
        values |= {"NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
        return folder.file(
            re.sub(r"\{(\w+)\}", lambda m: values[m[1]], info.get("filepathTemplate") or _TEMPLATE)
        )

    return Split([path(number) for number in range(count)], lengths, kind)


def _not_prepared(folder: Folder) -> DataError:
    advice = "For record files with no TensorFlow Datasets metadata, write fl.read_tfrecords(folder)."
    store = store_of(folder.path, dict(folder.options or {}))
    if store.listing(folder.path) is None:
        return DataError("no such folder: it does not exist.", path=folder.path)
    below = [
        path for depth in (1, 2, 3) for path in store.glob(folder.file("*/" * depth + "dataset_info.json"))
    ]
    if below:
        versions = sorted(path.rpartition("/")[0] for path in below)
        advice = f"Pass the folder of one version: {listing(versions, 4)}."
    return DataError("this folder has no dataset_info.json.", advice, path=folder.path)
