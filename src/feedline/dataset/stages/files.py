"""The stage that reads files, of any format."""

import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.errors import DataError
from feedline.core.text import counted
from feedline.dataset.stages.dealing import Deal, Unit
from feedline.dataset.stages.interleaving import in_turn
from feedline.dataset.stages.sources import Load, Source, loading
from feedline.formats.reading.holding import Budget
from feedline.formats.reading.pieces import Piece, Pieces
from feedline.formats.reading.source import Source as FileSet
from feedline.runtime.arranging import Span
from feedline.runtime.demand import Access, Demand
from feedline.runtime.failing import failing, tried
from feedline.runtime.order import Request
from feedline.runtime.parts import Done, Part
from feedline.runtime.readers import Reader, Segment, Want
from feedline.runtime.run import Run
from feedline.runtime.stage import taped

_WORTH_A_JUMP = 4096  # Records. Reading past fewer costs less than finding out where they end.


class Files(Source):
    """Its slots are the records, damaged ones included.

    They are read in order, unless asked for by number.
    """

    scrambles = divides = True
    differs = "other files (their names or sizes differ)"

    def __init__(self, name: str, files: FileSet, on_error: str, *, released_order: bool = False) -> None:
        super().__init__(name, counted(len(files.paths), "file"), files.spec, on_error)
        self.files, self.class_names, self.by_blocks, self.moves = files, files.class_names, self, True
        # Saved states expect TFRecord files to be split by rank, and to be shuffled file by file if skipping.
        self.released_order = released_order

    def slots(self, *counts: int) -> int:
        return int(self.files.counts(bool(self.on_error)).sum())

    def prepare(self) -> None:
        self.files.prepare(bool(self.on_error))

    def check_count(self, advice: str) -> None:
        try:
            self.files.counts(exact=True)
        except DataError as error:
            if error.is_damage:
                error.problem = (
                    f"cannot split by number, as damage hides how many records there are: {error.problem}"
                )
                error.advice = advice
            raise

    def is_cheap(self, run: Run | None = None) -> bool:
        streamed = run.streamed.get(self.signature) if run and run.streamed else None
        return self.files.is_cheap if streamed is None else not streamed

    def takes_any_order(self, demand: Demand) -> bool:
        return not (self.sparse and self.released_order and not demand.lane) and self.is_cheap(demand.run)

    def loader(self, demand: Demand) -> Load:
        (run := demand.run).once(self, self.files.check_unchanged)
        go_on = bool(self.on_error)
        budget, whole = Budget(run.options.memory, run.check), demand.again and not run.peeking
        take = self.files.taker(demand.leaves, go_on, budget, whole=whole)
        decode = self.files.decoder(demand.leaves)

        def load(request: Request, leaves: frozenset[int]) -> Done:
            raw = tried(lambda some: take(some.positions), request, go_on=go_on)
            return raw.then(lambda: tried(decode, raw.chunk, go_on=go_on))

        return load

    def reader(self, demand: Demand) -> Reader:
        is_arranged = demand.scramble or demand.lane or demand.within
        if demand.access == Access.ANY or (self.files.has_table and not is_arranged and self.files.is_cheap):
            return super().reader(demand)
        tape = taped(self, demand, self._stream)
        reader = Span().of(tape)
        reader.read, reader.is_dense = self.guarded(demand, tape.read), not self.sparse
        return reader

    def detail(self) -> Any:
        paths = self.files.paths
        names = [os.path.basename(path.partition("?")[0] if "://" in path else path) for path in paths]
        return [names, self.files.sizes]

    def content(self) -> Any:
        return self.files.content()

    def goes_back(self) -> str | None:
        return None if self.files.is_cheap else "its open blocks, or open files where they are compressed"

    def remedy(self) -> str:
        if not self.files.is_cheap:
            return "Inflating or downloading limits it: use more shards, cache(), or plain local files."
        return (
            "Features that the pipeline drops are not parsed, so drop the unused. On slow storage, use "
            "shuffle(buffer)."
        )

    def _stream(self, demand: Demand, cursor: Any, want: Want) -> Iterator[Segment]:
        deal = Deal(self.files, demand, bool(self.on_error))
        is_far = want.first - cursor["row"] > _WORTH_A_JUMP
        if deal.is_plain and is_far and (self.files.has_table or self.files.is_cheap):
            cursor = deal.cursor_at(want.first)
            yield Segment.empty(cursor["row"], lambda row: {self.named(): cursor})
        decoded = loading(self, demand, lambda: self._decoder(demand), "raw")

        def pieces(unit: Unit, cancel: threading.Event) -> Pieces:
            how = {"start": unit.start, "stop": unit.stop, "tolerant": bool(self.on_error), "cancel": cancel}
            return self.files.pieces(unit.file, demand.leaves, **how)

        def wanted(unit: Unit, piece: Piece) -> tuple[Part, np.ndarray]:
            """The piece's records, and which of them come."""
            demand.run.check()
            own, step = unit.every
            records = np.arange(piece.first + (own - piece.first) % step, piece.first + piece.rows, step)
            if demand.within:
                records = records[demand.within.holds(records + deal.firsts[unit.file])]
            if piece.raw:
                demand.run.pulled += piece.raw.nbytes
                return decoded(piece.raw), records - piece.first
            assert piece.error
            if demand.scramble and self.sparse:  # They take no turn.
                for _ in records:
                    demand.run.meter.skip(piece.error)
                records = records[:0]
            return failing(piece.error, piece.rows), records - piece.first

        yield from in_turn(self.named(), demand, deal, cursor, pieces, wanted)

    def _decoder(self, demand: Demand) -> Load:
        decode = self.files.decoder(demand.leaves)
        return lambda raw, leaves: decode(raw)
