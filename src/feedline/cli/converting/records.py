"""TFRecord files into other shards, or another compression. The payloads are copied byte for byte."""

from pathlib import Path

import numpy as np

from feedline.cli.files import payloads
from feedline.formats.source import Source
from feedline.formats.tfrecord import sidecar
from feedline.formats.tfrecord.records import frame
from feedline.formats.tfrecord.sidecar import Sidecar
from feedline.formats.tfrecord.writing.shards import Shards, deflated


class _NoSidecar(Sidecar):
    """For records that came without one: it marks the write as unfinished, and then goes."""

    def save(self, path: str) -> None:
        if self.complete:
            Path(sidecar.location(path)).unlink(missing_ok=True)
        else:
            super().save(path)


def copy(files: Source, shards: Shards) -> int:
    """Write and publish the records in their order. Returns how many there are."""
    metadata = sidecar.describing(files) or _NoSidecar({}, {}, [])
    count = len(shards.paths)
    total = sum(chunk.rows for chunk in payloads(files, "Counting")) if count > 1 else None
    done = 0
    for chunk in payloads(files, "Writing"):
        owners = np.arange(done, done + chunk.rows) * count // total if total else np.zeros(chunk.rows, int)
        for shard in np.unique(owners).tolist():
            records = frame(chunk.columns[0].ragged().take(np.flatnonzero(owners == shard)))
            shards.append(shard, records, deflated(records) if shards.compression else None)
        done += chunk.rows
    shards.publish(metadata)
    return done
