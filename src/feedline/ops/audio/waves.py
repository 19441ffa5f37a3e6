"""`decode` and `resample`: from a file's bytes to samples, at any rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.column import Column, DenseColumn, RaggedColumn, entries
from feedline.core.dim import Dim
from feedline.core.errors import DataError, GuardError, ShapeError
from feedline.core.failures import Failures, Partial
from feedline.core.spec import Spec
from feedline.formats.audio.sound import MOST_VALUES, Sound, library
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.sizes import as_dim, as_size
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, keep_guard, traced
from feedline.ops.window.axes import TAKE
from feedline.ops.window.op import Window

_MOST_CHANNELS = 255  # As in Ogg.


@traced
def decode(data: Any, *, rate: int | None = None, channels: int | None = 1) -> Any:
    """Decode a WAV, FLAC, MP3, Ogg (Vorbis or Opus) or AIFF file, told apart by content.

    The samples are soundfile's. A file that is cut short or damaged raises a `DataError`, but WAV and MP3
    have no checksums. The result's `shape` is read from the headers, without decoding.

    Args:
        data: The file's bytes.
        rate: Resample to this many samples a second. By default each file keeps its own.
        channels: 1 for the mean of the file's channels, or None for all. With more than 1, a file must have
            that many, or one, which is repeated.

    Returns:
        `float32[samples]`, or `[samples, channels]` unless `channels` is 1.
    """
    if rate is not None:
        rate = arguments.integer("rate", rate, 1)
        library("soxr")
    channels = None if channels is None else arguments.integer("channels", channels, 1)
    return apply(Decode(rate, channels), _as_file(data, "decode"))


@traced
def sample_rate(data: Any) -> Any:
    """The samples a second of the file that `decode` would be given, as an `int64`."""
    return apply(Measure(Decode(None, None)), _as_file(data, "sample_rate"))[2]


@traced
def resample(wave: Any, rate: Any, new_rate: Any) -> Any:
    """`[samples]` or `[samples, channels]` at another rate, with soxr's high quality. Rates may be traced.

    It gives `samples * new_rate / rate` samples, rounded half up, as `float32`.
    """
    library("soxr")
    wave = as_wave(wave, "resample", (1, 2))
    rates = [as_size(rate, "rate", 1), as_size(new_rate, "new_rate", 1)]
    return apply(Resample(), wave, *rates, as_size(_new_length(wave.shape[0], *map(as_dim, rates))))


def as_wave(wave: Any, verb: str, ranks: tuple[int, ...]) -> Tensor:
    wave = as_tensor(wave)
    if wave.dtype.kind != "f":
        advice = "Decode it: fl.audio.decode(x)" if wave.spec.is_bytes else "Scale it from -1 to 1: x / 32768"
        raise ShapeError(f"{verb} takes samples as floats, not {wave.spec}.", advice)
    if wave.ndim not in ranks:
        advice = "Call it before batch. To mix the channels down: x.mean(axis=1)"
        raise ShapeError(
            f"{verb} takes one sound, with its samples along the first axis, not {wave.spec}.", advice
        )
    return wave.astype("float32")


def expect_rate(wave: Tensor, rate: int, verb: str) -> None:
    """If `wave` comes from `decode`, at most padded or cut, it must have that rate."""
    node = wave.node
    while isinstance(node.op, Window) and all(
        step.kind == TAKE and step.numbers[2] == 1 for axis in node.op.axes for step in axis.steps
    ):
        node = node.inputs[0]
    if not isinstance(node.op, Decode) or node.op.rate == rate:
        return
    own = node.op.rate or apply(Measure(node.op), Tensor(node.inputs[0]))[2]
    keep_guard(apply(HasRate(rate, verb), own))


@dataclass(frozen=True)
class HasRate(Op):
    rate: int
    verb: str

    def infer(self, rates: Node) -> Spec:
        return rates.spec

    def compute(self, rates: np.ndarray) -> np.ndarray:
        for row in np.flatnonzero(rates != self.rate)[:1].tolist():
            problem = f"{self.verb} is told that the rate is {self.rate:,} Hz, but it is {rates[row]:,} Hz."
            raise GuardError(
                problem, f"Decode it at that rate: fl.audio.decode(x, rate={self.rate})", row=row
            )
        return rates


@dataclass(frozen=True)
class Decode(Op):
    rate: int | None
    channels: int | None
    takes = "bytes"

    def infer(self, data: Node) -> Spec:
        return Spec("float32", [Dim("samples"), self.channels or Dim("channels")][: 1 + (self.channels != 1)])

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return dict(enumerate(apply(Measure(self), Tensor(node.inputs[0]))[:2]))

    def run(self, data: Column) -> Column:
        return _for_each_file(data, self._wave, _column)

    def shape(self, sound: Sound, length: int) -> tuple[int, int]:
        if self.channels not in (None, 1, sound.channels) and sound.channels > 1:
            advice = "Take their mean with channels=1, or all of them with channels=None."
            raise GuardError(f"the sound has {sound.channels} channels, not {self.channels}.", advice)
        shape = _new_length(length, sound.rate, self.rate or sound.rate), self.channels or sound.channels
        sound.check_size(*shape)
        return shape

    def _wave(self, sound: Sound) -> np.ndarray:
        wave = sound.decode()
        shape = self.shape(sound, len(wave))
        if self.channels == 1 < sound.channels:  # NumPy's `mean` is ten times slower along so short an axis.
            wave = sum(wave.T[1:], wave.T[0])[:, None] / np.float32(sound.channels)
        wave = _resampled(wave, sound.rate, self.rate or sound.rate, shape[0])
        return wave[:, 0] if self.channels == 1 else np.broadcast_to(wave, shape)


@dataclass(frozen=True)
class Measure(Op):
    """The samples and channels that `decoding` would give, and the file's own rate."""

    decoding: Decode
    takes = "bytes"

    def infer(self, data: Node) -> tuple[Spec, ...]:
        return (Spec("int64", ()),) * 3

    def run(self, data: Column) -> tuple[Column, ...]:
        return _for_each_file(
            data,
            lambda sound: (*self.decoding.shape(sound, sound.length), sound.rate),
            lambda rows: tuple(map(DenseColumn, np.array(rows, np.int64).T.copy())),
        )


@dataclass(frozen=True)
class Resample(Op):
    def infer(self, wave: Node, rate: Node, new_rate: Node, length: Node) -> Spec:
        return Spec("float32", [length.size, *wave.spec.shape[1:]])

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return dict(enumerate([Tensor(node.inputs[3]), *map(as_tensor, Tensor(node.inputs[0]).shape[1:])]))

    def run(self, wave: Column, *sizes: Column) -> Column:
        for row in np.flatnonzero(wave.shapes[:, -1] > np.maximum(wave.shapes[:, 0], _MOST_CHANNELS))[:1]:
            problem = f"resample takes [samples, channels], but {wave.shapes[row].tolist()} is the other way."
            raise GuardError(problem, "Transpose it: wave.T", row=int(row))
        rates, new_rates, lengths = (size.dense().values.tolist() for size in sizes)
        if (longest := max(lengths)) > MOST_VALUES:
            problem = f"resampling would give {longest:,} samples. The limit is {MOST_VALUES:,}."
            raise GuardError(problem, row=lengths.index(longest))
        return _column([*map(_resampled, map(wave.row, range(wave.rows)), rates, new_rates, lengths)])


def _as_file(data: Any, verb: str) -> Tensor:
    library("soundfile")
    if (data := as_tensor(data)).spec != "bytes[]":
        advice = (
            "Call it before batch." if data.spec.is_bytes else "For a file, pass open(path, 'rb').read()."
        )
        raise ShapeError(f"{verb} takes the bytes of one sound file, not {data.spec}.", advice)
    return data


def _for_each_file(data: Column, read: Callable[[Sound], Any], gather: Callable[[list[Any]], Any]) -> Any:
    files, results = entries(data), []
    failed: Failures = {}
    for row in range(files.rows):
        try:
            results.append(read(Sound(files.row(row).tobytes())))
        except DataError as error:
            error.row, failed[row] = row, error
    if failed and files.rows == 1:
        raise failed[0]
    if failed:
        raise Partial(gather(results) if results else None, failed)
    return gather(results)


def _new_length(length: Any, rate: Any, new_rate: Any) -> Any:
    return (2 * length * new_rate + rate) // (2 * rate)


def _resampled(wave: np.ndarray, rate: int, new_rate: int, length: int) -> np.ndarray:
    if rate == new_rate or not wave.size:
        return wave if rate == new_rate else np.empty((length, *wave.shape[1:]), np.float32)
    wave = library("soxr").resample(np.ascontiguousarray(wave), rate, new_rate)[:length]
    missing = length - len(wave)  # soxr rounds in floats, so a half may go either way.
    return np.pad(wave, [(0, missing), (0, 0)][: wave.ndim]) if missing else wave


def _column(waves: list[np.ndarray]) -> RaggedColumn:
    values = buffers.empty(sum(wave.size for wave in waves), np.float32)
    return RaggedColumn.of(np.concatenate(waves, axis=None, out=values), np.array([w.shape for w in waves]))
