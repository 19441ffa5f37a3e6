"""From a video file's bytes to its frames."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, DenseColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError, GuardError, ShapeError
from feedline.core.failures import Failures, Partial, survivors
from feedline.core.spec import Spec
from feedline.formats.video import frames as video
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_dim, as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops import random
from feedline.ops.common.allocation import allocated
from feedline.ops.numpy.creation import arange

MAX_BYTES = 1 << 32  # Of the frames that one call gives for one file.


@traced
def decode(data: Any, frames: Any = None, *, stream: int = 0) -> Any:
    """Frames of a video file, as `uint8[frames, height, width, 3]`: exactly those that PyAV gives in RGB.

    Decoding starts at the key frame before those that are wanted, and stops at the last of them.

    Args:
        data: The file's bytes.
        frames: The numbers of the frames, in any order and perhaps traced. A negative one counts from the
            end, and a scalar gives one image. By default, all.
        stream: Which of the file's video streams, from 0.
    """
    if frames is None:
        return _decoded(data, stream, arange(as_dim(count(data, stream=stream))))
    numbers = as_tensor(np.array(frames, int) if isinstance(frames, range) else frames)
    if numbers.spec.shape != (0,) and (numbers.dtype.kind not in "iu" or numbers.spec.is_nested):
        advice = "Convert times or fractions: (x * fl.video.count(data)).astype('int64')"
        raise ArgumentError(f"frames must be the numbers of frames, not {numbers.spec}.", advice)
    return _decoded(data, stream, numbers.astype("int64"))


@traced
def count(data: Any, *, stream: int = 0) -> Any:
    """How many frames a video file has. With the usual codecs, none is decoded to find out."""
    return apply(Measure(arguments.integer("stream", stream), counts=True), data)[0]


@traced
def random_clip(data: Any, frames: Any, *, stride: Any = 1, stream: int = 0, seed: int | None = None) -> Any:
    """So many `frames`, `stride` apart, equally likely from any place. A shorter video is a `DataError`."""
    numbers = as_size(stride, "stride", 1) * arange(as_dim(as_size(frames, "frames", 1)))
    return _decoded(data, stream, numbers, random.uniform())


def _decoded(data: Any, stream: int, numbers: Tensor, place: Any = None) -> Tensor:
    stream = arguments.integer("stream", stream)
    sides = apply(Measure(stream, counts=False), data)
    op = Decode(stream, slides=place is not None)
    return apply(op, data, numbers, place if op.slides else 0.0, np.int64(0), np.int64(0), *sides)


@dataclass(frozen=True)
class Measure(Op):
    """The number of frames, or else their height and width."""

    stream: int
    counts: bool
    takes = "bytes"

    def infer(self, data: Node) -> tuple[Spec, ...]:
        video.library()
        if data.spec != "bytes[]":
            advice = "Decode before batching. For a file on disk, pass open(path, 'rb').read()."
            raise ShapeError(f"fl.video takes the bytes of one file, not {data.spec}.", advice)
        return (Spec("int64", ()),) * (1 if self.counts else 2)

    def run(self, data: Column) -> tuple[Column, ...]:
        sizes = np.zeros((1 if self.counts else 2, data.rows), np.int64)

        def measure(row: int, file: video.Video) -> None:
            sizes[:, row] = file.count if self.counts else file.size

        return _each_file(data, self.stream, measure, lambda rows: tuple(map(DenseColumn, sizes[:, rows])))


@dataclass(frozen=True)
class Decode(Op):
    """Its inputs are the file, the frames' numbers, a fraction, and a box: top, left, height and width.

    If it `slides`, the fraction places the frames in the video, so that the file is indexed only once.
    """

    stream: int
    slides: bool
    takes = "bytes"

    def infer(self, data: Node, numbers: Node, *scalars: Node) -> Spec:
        return Spec("uint8", (*numbers.spec.shape, Dim("height"), Dim("width"), 3))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        _, numbers, *_, height, width = map(Tensor, node.inputs)
        return dict(enumerate(map(as_tensor, [*numbers.shape, height, width])))

    def run(self, data: Column, numbers: Column, *scalars: Column) -> Column:
        fractions, tops, lefts, *sides = (column.dense().values for column in scalars)
        shapes = np.column_stack([numbers.shapes, *sides, np.full(data.rows, 3)])
        for row in np.flatnonzero(shapes.prod(axis=1, dtype=np.float64) > MAX_BYTES)[:1].tolist():
            problem = (
                f"frames of the shape {shapes[row].tolist()} are beyond the limit of {MAX_BYTES:,} bytes."
            )
            raise GuardError(problem, "Decode fewer: fl.video.random_clip(data, 16)", row=row)
        frames = allocated(shapes, np.dtype(np.uint8))

        def read(row: int, file: video.Video) -> None:
            if (given := numbers.row(row).reshape(-1)).size:
                wanted = (
                    _slid(given, fractions[row], file.count) if self.slides else _within(given, file.count)
                )
                file.read(
                    wanted, frames.row(row).reshape(len(given), *shapes[row, -3:]), tops[row], lefts[row]
                )

        return _each_file(data, self.stream, read, frames.take)


def _slid(numbers: np.ndarray, fraction: float, total: int) -> np.ndarray:
    if not 0 <= numbers[-1] < total:
        raise GuardError(
            f"random_clip: the clip spans {numbers[-1] + 1} frames, but the video has only {total}.",
            "Leave short videos out:  ds.filter(lambda x: fl.video.count(x['video']) >= ...)\n"
            "Or repeat their frames:  fl.video.decode(data, np.arange(16) % fl.video.count(data))",
        )
    return numbers + int(fraction * (total - numbers[-1]))


def _within(numbers: np.ndarray, total: int) -> np.ndarray:
    if (wrong := numbers[(numbers < -total) | (numbers >= total)]).size:
        advice = "Bound the numbers by fl.video.count(data)."
        raise GuardError(f"there is no frame {wrong[0]} in a video of {total}.", advice)
    return numbers % total


def _each_file(
    data: Column, stream: int, work: Callable[[int, video.Video], None], result: Callable[[Any], Any]
) -> Any:
    """The `result` of some rows, once `work` has seen each file. A bad one costs the others nothing."""
    files = entries(data)
    failed: Failures = {}
    for row in range(files.rows):
        try:
            with video.opened(files.row(row).tobytes(), stream) as file:
                work(row, file)
        except DataError as error:
            error.row, failed[row] = row, error
            if files.rows == 1:
                raise
    if failed:
        raise Partial(result(survivors(files.rows, failed)), failed)
    return result(slice(None))
