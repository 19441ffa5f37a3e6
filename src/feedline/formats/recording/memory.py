"""A recording in memory. It grows in place, so that it never takes twice its size."""

import io
from collections.abc import Collection, Sequence

import numpy as np

from feedline.core.chunk import Chunk, Places
from feedline.core.column import compact
from feedline.core.spec import Spec
from feedline.formats.recording.streams import assembled, flattened, layout


class InMemory:
    """It is written as a `Writer` is, and once finished, is read as a `Store` is."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self.rows, self._specs = 0, specs
        self._streams = [[(io.BytesIO(), stream.dtype) for stream in layout(spec)] for spec in specs]
        self._places, self._batched = io.BytesIO(), False
        self._paths: dict[str | None, int] = {}

    def add(self, chunk: Chunk) -> None:
        for leaf, (spec, sinks) in enumerate(zip(self._specs, self._streams, strict=True)):
            streams = flattened(compact(chunk.columns[leaf]), spec)
            for (sink, _), (values, _) in zip(sinks, streams, strict=True):
                sink.write(values.view(np.uint8).data)
        self._places.write(chunk.places.renumbered(self._paths).tobytes())
        self.rows, self._batched = self.rows + chunk.rows, chunk.places.batched

    def finish(self) -> None:
        columns = {
            leaf: assembled(
                (np.frombuffer(sink.getbuffer(), dtype) for sink, dtype in sinks), spec, self.rows
            )
            for leaf, (spec, sinks) in enumerate(zip(self._specs, self._streams, strict=True))
        }
        table = np.frombuffer(self._places.getbuffer(), np.int64).reshape(self.rows, 3)
        places = Places(list(self._paths), table, self._batched)
        self._chunk = Chunk({leaf: column.read_only() for leaf, column in columns.items()}, places)

    def take(self, rows: np.ndarray, leaves: Collection[int]) -> Chunk:
        return self._chunk.keeping(leaves).take(rows)

    def shapes(self, rows: np.ndarray, leaf: int) -> np.ndarray:
        return self._chunk.columns[leaf].take(rows).shapes
