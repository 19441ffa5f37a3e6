"""The stage that reads files."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import DataError
from feedline.core.failures import Partial
from feedline.core.text import counted
from feedline.formats.source import Source
from feedline.formats.stream import stream
from feedline.runtime.order import Request, permute
from feedline.runtime.parts import Part, Parts, Wanted, resized
from feedline.runtime.stage import Demand, Read, Stage

_INTERLEAVED = 8  # Files that a buffered shuffle reads at once.


class Records(Stage):
    """The records of a source, which the function `name` made."""

    scrambles = True
    differs = "other files (their names or sizes differ)"

    def __init__(self, name: str, files: Source, on_error: str) -> None:
        skip = arguments.choice("on_error", on_error, ("raise", "skip")) == "skip"
        shown = counted(len(files.paths), "file") + ', on_error="skip"' * skip
        super().__init__(f"{name}({shown})", files.spec)
        self.files, self.class_names, self.streams, self.skipping = files, files.class_names, True, skip
        if skip:
            self.lose_random_access()

    @property
    def seeks_cheaply(self) -> bool:
        return not self.blocker and self.files.is_cheap

    def count(self) -> int:
        return int(self.files.counts(copy=True).sum())

    def read(self, demand: Demand) -> Read:
        demand.run.once(self, self.files.check_unchanged)
        take, decode = self.files.taker(demand.leaves), self.files.decoder(demand.leaves)
        return _placing(lambda request: decode(take(request.positions)))

    def stream(self, demand: Demand) -> Iterator[Part]:
        parse = demand.run.once((self, demand.leaves), lambda: _placing(self.files.decoder(demand.leaves)))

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
        return self.files.content()

    def remedy(self) -> str:
        if not self.files.is_cheap:
            return "Inflating or downloading limits it: use more shards, cache(), or plain local files."
        return (
            "Features that the pipeline drops are not parsed, so drop the unused. On slow storage, use "
            "shuffle(buffer)."
        )

    def _blocks(self, demand: Demand) -> Parts:
        def pieces(number: int, cancel: Any) -> Any:
            return self.files.pieces(number, demand.leaves, tolerant=self.skipping, cancel=cancel)

        order, interleave = np.arange(count := len(self.files.paths)), 1
        if demand.scramble:
            order, interleave = (
                permute(Request.of(order), count, demand.scramble[0]),
                min(_INTERLEAVED, count),
            )
        with contextlib.closing(stream(pieces, order.tolist(), interleave, demand.run.meter.skip)) as chunks:
            for chunk in chunks:
                demand.run.check()
                yield Part.holding(chunk)


def _placing(read: Callable[[Any], Chunk]) -> Callable[[Any], Chunk]:
    """A source's errors have their place already, so later stages must not take their rows for their own."""

    def placing(given: Any) -> Chunk:
        try:
            try:
                return read(given)
            except Partial as partial:
                raise partial.failed[min(partial.failed)] from None
        except DataError as error:
            error.row = None
            raise

    return placing
