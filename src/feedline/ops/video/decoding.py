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
from feedline.formats import video
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_dim, as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops import random
from feedline.ops.common.allocation import allocated
from feedline.ops.common.checks import given_at_most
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
    op, (total, height, width) = Decode(arguments.integer("stream", stream)), _measured(data, stream)
    if frames is None:
        return apply(op, data, arange(as_dim(total)), total, height, width)
    numbers = as_tensor(np.array(frames, int) if isinstance(frames, range) else frames)
    if numbers.spec.shape != (0,) and (numbers.dtype.kind not in "iu" or numbers.spec.is_nested):
        advice = "Convert times or fractions: (x * fl.video.count(data)).astype('int64')"
        raise ArgumentError(f"frames must be the numbers of frames, not {numbers.spec}.", advice)
    return apply(op, data, numbers.astype("int64"), total, height, width)


@traced
def count(data: Any, *, stream: int = 0) -> Any:
    """How many frames a video file has. With the usual codecs, none is decoded to find out."""
    return _measured(data, stream)[0]


@traced
def random_clip(data: Any, frames: Any, *, stride: Any = 1, stream: int = 0, seed: int | None = None) -> Any:
    """So many `frames`, `stride` apart, equally likely from any place. A shorter video is a `DataError`."""
    frames, stride = as_dim(as_size(frames, "frames", 1)), as_dim(as_size(stride, "stride", 1))
    total, span = as_dim(count(data, stream=stream)), (frames - 1) * stride + 1
    problem = "random_clip: the clip spans {0} frames, but the video has only {1}."
    advice = (
        "Leave short videos out:  ds.filter(lambda x: fl.video.count(x['video']) >= ...)\n"
        "Or repeat their frames:  fl.video.decode(data, np.arange(16) % fl.video.count(data))"
    )
    start = random.integers(given_at_most(total - span, (span, total), problem, advice), endpoint=True)
    return decode(data, start + stride * arange(frames), stream=stream)


def _measured(data: Any, stream: int) -> tuple[Tensor, ...]:
    video.library()
    return apply(Measure(arguments.integer("stream", stream)), data)


@dataclass(frozen=True)
class Measure(Op):
    """The number of frames, and their height and width."""

    stream: int
    takes = "bytes"

    def infer(self, data: Node) -> tuple[Spec, ...]:
        if data.spec != "bytes[]":
            advice = "Decode before batching. For a file on disk, pass open(path, 'rb').read()."
            raise ShapeError(f"fl.video takes the bytes of one file, not {data.spec}.", advice)
        return (Spec("int64", ()),) * 3

    def run(self, data: Column) -> tuple[Column, ...]:
        sizes = np.zeros((3, data.rows), np.int64)

        def measure(row: int, file: video.Video) -> None:
            sizes[:, row] = file.count(), *file.size

        return _each_file(data, self.stream, measure, lambda rows: tuple(map(DenseColumn, sizes[:, rows])))


@dataclass(frozen=True)
class Decode(Op):
    """Its inputs are the file, the numbers of the frames, and what `Measure` gives."""

    stream: int
    takes = "bytes"

    def infer(self, data: Node, numbers: Node, *sizes: Node) -> Spec:
        return Spec("uint8", (*numbers.spec.shape, Dim("height"), Dim("width"), 3))

    def lengths(self, node: Node) -> dict[int, Tensor]:
        _, numbers, _, height, width = map(Tensor, node.inputs)
        return dict(enumerate(map(as_tensor, [*numbers.shape, height, width])))

    def run(self, data: Column, numbers: Column, *sizes: Column) -> Column:
        totals, heights, widths = (column.dense().values for column in sizes)
        shapes = np.column_stack([numbers.shapes, heights, widths, np.full(data.rows, 3)])
        for row, total in enumerate(totals.tolist()):
            _check(numbers.row(row), total, shapes[row], row)
        frames = allocated(shapes, np.dtype(np.uint8))

        def read(row: int, file: video.Video) -> None:
            if (wanted := numbers.row(row).reshape(-1)).size:
                file.read(wanted % totals[row], frames.row(row).reshape(-1, *shapes[row, -3:]))

        return _each_file(data, self.stream, read, frames.take)


def _check(numbers: np.ndarray, total: int, shape: np.ndarray, row: int) -> None:
    if (wrong := numbers[(numbers < -total) | (numbers >= total)]).size:
        advice = "Bound the numbers by fl.video.count(data)."
        raise GuardError(f"there is no frame {wrong[0]} in a video of {total}.", advice, row=row)
    if shape.prod(dtype=np.float64) > MAX_BYTES:
        problem = f"frames of the shape {shape.tolist()} are beyond the limit of {MAX_BYTES:,} bytes."
        raise GuardError(problem, "Decode fewer: fl.video.random_clip(data, 16)", row=row)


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
