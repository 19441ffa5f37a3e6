"""A `read_` call: what a command opens, and what `inspect` prints."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import feedline as fl
from feedline.cli.terminal import WrongCall
from feedline.core import tree
from feedline.core.text import counted, did_you_mean, listing
from feedline.dataset.sources.examples import read_parquet_examples
from feedline.dataset.stages.files import Files
from feedline.formats.reading.source import Source
from feedline.formats.tfds.info import Folder, Split
from feedline.storage import urls

OF_RECORDS = (fl.read_tfrecords, fl.read_array_record, fl.read_records)  # Their payloads may be anything.


@dataclass(frozen=True)
class Call:
    function: Callable[..., fl.Dataset]
    names: Sequence[str]
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def dataset(self) -> fl.Dataset:
        return self.function(self._files, **self.arguments)

    @cached_property
    def records(self) -> Source | None:
        """The payloads, if the files hold such. The commands then go by those, not by one schema."""
        return files_of(fl.read_records(self._files, **self.arguments)) if self.is_of_records else None

    @property
    def is_of_records(self) -> bool:
        return self.function in OF_RECORDS

    @property
    def files(self) -> Any:
        """What has the `paths` and the `sizes`."""
        stage: Any = self.records or files_of(self.dataset) or self.dataset.stage
        return getattr(stage, "folder", stage)

    @property
    def parameters(self) -> list[str]:
        """Those that a command's options may set."""
        _, *names = inspect.signature(fl.read_records if self.is_of_records else self.function).parameters
        return [name for name in names if name != "on_error"]

    @property
    def absence(self) -> fl.DataError | None:
        """Why some of the files that it stands for will not be read."""
        return None

    def given(self, **arguments: Any) -> Self:
        return replace(self, arguments={**self.arguments, **arguments})

    def thorough(self) -> Self:
        """With specs that all the records have a say in, where they would come from a sample."""
        is_sampled = "infer_all" in self.parameters and "infer_all" not in self.arguments
        return self.given(infer_all=True) if is_sampled else self

    def without(self, dropped: Sequence[str]) -> Self:
        if not dropped:
            return self
        try:
            names: Sequence[str] = tree.names(self.dataset.spec)
        except fl.DataError as error:
            if not (names := error.choices):
                raise
        kept = names
        for each in dropped:
            if not (within := [name for name in names if f"{name}/".startswith(f"{each}/")]):
                raise WrongCall(
                    f"--drop names {each!r}, which is no column.{did_you_mean(each, names)}",
                    f"The columns are {listing(names, 40)}.",
                )
            kept = [name for name in kept if name not in within]
        declared = self.arguments.get("features")
        if isinstance(declared, Mapping):
            return self.given(features={name: declared.get(name) for name in kept})
        return self.given(features=list(kept))

    def refusals(self) -> list[fl.DataError]:
        """An error for each column that cannot be read."""
        if self.is_of_records or not (files := files_of(self.dataset)):
            return []
        names = tree.names(files.spec)
        return [
            fl.DataError(why.problem, why.advice, path=why.path, feature=names[leaf])
            for leaf, why in files.refusals.items()
        ]

    def readable(self) -> Self:
        """Without the columns that cannot be read, unless that is all of them."""
        refusals = self.refusals()
        if refusals and len(refusals) == len(tree.leaves(self.dataset.spec)):
            raise refusals[0]
        return self.without([str(each.feature) for each in refusals])

    def code(self, more: str = "", steps: Sequence[str] = ()) -> str:
        """A program that makes the call, with `more` arguments, and maps `steps` over each `example`.

        It takes what may be secret from the environment.
        """
        names, hints, modules = self.names, [], set()
        files = repr(names[0]) if len(names) == 1 else "[\n" + "".join(f"    {n!r},\n" for n in names) + "]"
        if any(urls.shown(name) != name for name in names):
            what = "whole URL" if len(names) == 1 else "whole URLs, with spaces between them"
            files, modules = "os.environ['DATA_URL']" + ".split()" * (len(names) > 1), {"os"}
            hints.append(f"# Set DATA_URL to the {what}. It may hold a secret, so it is not shown.")
        values = {name: repr(value) for name, value in self.arguments.items()}
        if "storage_options" in values:
            values["storage_options"], modules = "json.loads(os.environ['STORAGE_OPTIONS'])", {"json", "os"}
            hints.append("# Set STORAGE_OPTIONS to those options, as JSON.")
        arguments = filter(None, [files, more, *(f"{name}={value}" for name, value in values.items())])
        lines = ["import feedline as fl", *(f"import {name}" for name in sorted(modules)), ""]
        if steps:
            lines += ["def decode(example):", *(f"    {step}" for step in steps), "    return example", ""]
        lines += [*hints, f"ds = fl.{self.function.__name__}({', '.join(arguments)})"]
        return "\n".join([*lines, *["ds = ds.map(decode)"] * bool(steps), "print(ds.spec)"])

    @property
    def _files(self) -> Any:
        return self.names[0] if len(self.names) == 1 else list(self.names)


@dataclass(frozen=True)
class TfdsCall(Call):
    """The commands go by the records as they are stored: those of one split if it is named, or else all."""

    splits: Mapping[str, Split] = field(default_factory=dict)

    @cached_property
    def records(self) -> Source | None:
        if not (present := [path for path in self._paths if path not in self._absent]):
            return None
        is_parquet = next(iter(self.splits.values())).format == "parquet"
        read: Callable[..., fl.Dataset] = read_parquet_examples if is_parquet else fl.read_records
        return files_of(read(present, storage_options=self.arguments.get("storage_options")))

    @property
    def is_of_records(self) -> bool:
        return True

    @property
    def parameters(self) -> list[str]:
        return ["split", "storage_options"]

    @property
    def absence(self) -> fl.DataError | None:
        if not self._absent:
            return None
        names = listing(sorted(os.path.basename(urls.bare(path)) for path in self._absent), 2)
        problem = f"missing, of {counted(len(self._paths), 'shard')} in the metadata: {names}."
        return fl.DataError(problem, path=urls.shown(self.names[0]))

    def of_one_split(self) -> Self:
        """The one that is named, or else one that is whole."""
        whole = [name for name, split in self.splits.items() if self._absent.isdisjoint(split.paths)]
        names = whole or list(self.splits)
        return self.given(split=self.arguments.get("split", "train" if "train" in names else names[0]))

    @cached_property
    def _paths(self) -> list[str]:
        if (name := self.arguments.get("split")) not in (None, *self.splits):
            raise WrongCall(f"there is no split {name!r}.", f"There are {listing(self.splits)}.")
        return [path for key, split in self.splits.items() if name in (None, key) for path in split.paths]

    @cached_property
    def _absent(self) -> set[str]:
        return set(Folder(self.names[0], self.arguments.get("storage_options")).absent(self._paths))


def files_of(ds: fl.Dataset) -> Source | None:
    return ds.stage.files if isinstance(ds.stage, Files) else None
