"""The sources of tables. pyarrow is imported when one is called."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import ArgumentError, public
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.reading import Features, Options, dataset_of, opens
from feedline.dataset.stages.sources import Load, Source
from feedline.formats.arrow import IPC, PARQUET
from feedline.runtime.demand import Demand
from feedline.runtime.order import Request
from feedline.storage.paths import shared_folders


@opens(*PARQUET)
@public
def read_parquet(
    files: Any,
    features: Features = None,
    *,
    text: Sequence[str] = (),
    infer_all: bool = False,
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """Parquet files, as a dict for each row. Subfolders with names such as `year=2024` give a column.

    The columns in `text` are given as text, whatever their types. With `infer_all`, every file has a say in
    the specs. The other arguments are those of `fl.read`.
    """
    from feedline.formats.arrow.parquet import Parquet

    files = list(files) if isinstance(files, Iterator) else files  # It is gone through twice.
    infer_all = arguments.flag("infer_all", infer_all)
    format = Parquet(above=shared_folders(files), text=text_columns(text), infer_all=infer_all)
    return dataset_of("read_parquet", files, format, features, on_error, storage_options)


@opens(*IPC)
@public
def read_arrow(
    files: Any, features: Features = None, *, on_error: str = "raise", storage_options: Options = None
) -> Dataset:
    """Arrow's IPC files or streams, or a folder that Hugging Face's `save_to_disk` wrote. See `fl.read`."""
    from feedline.formats.arrow.hugging_face import saved_files
    from feedline.formats.arrow.ipc import Ipc

    files = saved_files(files, storage_options)
    return dataset_of("read_arrow", files, Ipc(), features, on_error, storage_options)


@public
def from_arrow(table: Any, features: Features = None, *, on_error: str = "raise") -> Dataset:
    """The rows of a `pyarrow.Table`, or of a `datasets.Dataset` as it was selected or filtered.

    The table is not copied. `features` and `on_error` are those of `fl.read`.
    """
    from feedline.formats.arrow.memory import InMemory

    return Dataset(_Table(InMemory(table, features), on_error))


def text_columns(text: Sequence[str]) -> tuple[str, ...]:
    if isinstance(text, str) or not all(isinstance(name, str) for name in text):
        raise ArgumentError(f"text must be a list of names, not {text!r}.")
    return tuple(text)


class _Table(Source):
    def __init__(self, table: Any, on_error: str) -> None:
        super().__init__("from_arrow", f"{table.count} rows", table.spec, on_error)
        self._table, self.class_names = table, table.class_names

    def slots(self, *counts: int) -> int:
        return self._table.count

    def loader(self, demand: Demand) -> Load:
        taker = functools.cache(self._table.taker)
        taker(demand.leaves)  # It refuses the columns that cannot be leaves.

        def load(request: Request, leaves: frozenset[int]) -> Chunk:
            return taker(leaves)(request.positions)

        return load

    def content(self) -> Any:
        return self._table
