"""Sources that read TFRecord files."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core import arguments, tree
from feedline.core.chunk import Chunk
from feedline.core.column import nest
from feedline.core.spec import Spec
from feedline.core.text import counted
from feedline.formats.tfrecord.records import RecordFiles
from feedline.formats.tfrecord.schema import Schema
from feedline.runtime.order import Request, permute
from feedline.runtime.parts import Part, Parts, Wanted, resized
from feedline.runtime.stage import Demand, Read, Stage

_INTERLEAVED = 8  # Files that a buffered shuffle reads at once.


class Records(Stage):
    """The records of some files: their payloads, or with a schema, their features."""

    scrambles = True
    differs = "other files (their names or sizes differ)"

    def __init__(self, files: RecordFiles, schema: Schema | None, on_error: str) -> None:
        self.files, self.schema = files, schema
        skip = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
        shown = counted(len(files.paths), "file") + ', on_error="skip"' * skip
        if schema is None:
            super().__init__(f"read_records({shown})", Spec("bytes[]"))
        else:
            super().__init__(f"read_tfrecords({shown})", tree.map_leaves(schema.specs.get, schema.names))
        self.streams, self.skipping = True, skip
        if skip:
            self.lose_random_access()

    @property
    def seeks_cheaply(self) -> bool:
        return not self.blocker and self.files.is_plain_local

    def count(self) -> int:
        return self.files.count()

    def read(self, demand: Demand) -> Read:
        demand.run.once(self, self.files.check_unchanged)
        parse = self._parser(demand.leaves)
        return lambda request: parse(self.files.read(request.positions))

    def stream(self, demand: Demand) -> Iterator[Part]:
        parse = demand.run.once((self, demand.leaves), lambda: self._parser(demand.leaves))

        def parsed(wanted: Wanted) -> Parts:
            for part in resized(lambda _: self._blocks(demand), wanted):
                yield part.then(parse)

        return (
            demand.run.computed(self.account, parsed, skip_failures=True)
            if self.skipping
            else parsed(demand.rows)
        )

    def detail(self) -> Any:
        names = [
            os.path.basename(path.partition("?")[0] if "://" in path else path) for path in self.files.paths
        ]
        return [names, self.files.sizes]

    def content(self) -> Any:
        self.files.check_unchanged()
        return self.files.paths, self.files.stamps, self.schema

    def remedy(self) -> str:
        if not self.files.is_plain_local:
            return "Inflating or downloading limits it: use more shards, cache(), or plain local files."
        return (
            "Features that the pipeline drops are not parsed, so drop the unused. On slow storage, use "
            "shuffle(buffer)."
        )

    def _blocks(self, demand: Demand) -> Parts:
        options: dict[str, Any] = {"on_damage": demand.run.meter.skip if self.skipping else None}
        if demand.scramble:
            count = len(self.files.paths)
            order = permute(Request.of(np.arange(count)), count, demand.scramble[0])
            options |= {"order": order, "interleave": _INTERLEAVED}
        with contextlib.closing(self.files.stream(**options)) as blocks:
            for block in blocks:
                demand.run.check()
                yield Part(block.rows, block.read)

    def _parser(self, leaves: frozenset[int]) -> Callable[[Chunk], Chunk]:
        if self.schema is None:
            return lambda chunk: Chunk({0: nest(chunk.columns[0])}, chunk.places)
        names = {leaf: name for leaf, name in enumerate(tree.leaves(self.schema.names)) if leaf in leaves}
        return functools.partial(_parse, self.schema.parser(names.values()), names)


def _parse(parser: Callable[..., Any], names: dict[int, str], chunk: Chunk) -> Chunk:
    with chunk.locating():
        columns = parser(chunk.columns[0])
    return Chunk({leaf: columns[name] for leaf, name in names.items()}, chunk.places)
