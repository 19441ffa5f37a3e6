"""`log_mel`: the spectrogram that speech models take."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.column import Column, RaggedColumn
from feedline.core.errors import ArgumentError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops.audio.spectrum import Scale, log_power
from feedline.ops.audio.waves import as_wave, expect_rate

_SCALES = {"whisper": Scale(1 / math.log(1e4), 1.0, 2.0), "ln": Scale(1.0), "db": Scale(10 / math.log(10))}
_LONGEST_WINDOW = 1 << 16


@traced
def log_mel(
    wave: Any, *, rate: int, window: int | None = None, hop: int | None = None, mels: int = 80,
    scale: str = "whisper",
) -> Any:  # fmt: skip
    """The logarithm of the power in each mel band. At 16,000 Hz the defaults give Whisper's features.

    Frames are centred on every `hop`th sample of the mirrored sound, under a Hann window. The bands are
    Slaney's, as in librosa, from 0 to `rate / 2`. No power is below 1e-10.

    Args:
        wave: `[samples]`, from -1 to 1.
        rate: Its samples a second.
        window: The samples in a frame: by default 25 ms. Large prime factors make it slow.
        hop: The samples from one frame to the next: by default 10 ms.
        mels: The number of bands.
        scale: "whisper" keeps the top 80 dB of each sound, as `log10(power) / 4 + 1`. Or "ln", or "db".

    Returns:
        `float32[samples // hop, mels]`.
    """
    rate = arguments.integer("rate", rate, 1)
    op = LogMel(
        rate,
        arguments.integer("window", rate // 40 if window is None else window, 2),
        arguments.integer("hop", rate // 100 if hop is None else hop, 1),
        arguments.integer("mels", mels, 1),
        arguments.choice("scale", scale, _SCALES),
    )
    if op.window > _LONGEST_WINDOW or op.mels > op.window:
        raise ArgumentError(
            f"window must be from mels ({mels}) to {_LONGEST_WINDOW:,} samples, not {op.window}."
        )
    expect_rate(wave := as_wave(wave, "log_mel", (1,)), rate, "log_mel")
    return apply(op, wave)


@dataclass(frozen=True)
class LogMel(Op):
    rate: int
    window: int
    hop: int
    mels: int
    scale: str

    def infer(self, wave: Node) -> Spec:
        return Spec("float32", [wave.spec.shape[0] // self.hop, self.mels])

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return {0: as_tensor(Tensor(node.inputs[0]).shape[0] // self.hop)}

    def run(self, wave: Column) -> Column:
        shapes = np.column_stack([wave.sizes // self.hop, np.full(wave.rows, self.mels)])
        out = buffers.empty(shapes.prod(axis=1).sum(), np.float32)
        bands = _bands(self.rate, self.window, self.mels)
        log_power(out, wave.ragged(), self.window, self.hop, *bands, _SCALES[self.scale])
        return RaggedColumn.of(out, shapes)


@functools.lru_cache(16)
def _bands(rate: int, window: int, mels: int) -> tuple[np.ndarray, np.ndarray]:
    """Triangles of equal area: the first bin and the number of bins of each, and all their weights."""
    step = math.log(6.4) / 27  # Slaney's scale is linear up to 1,000 Hz, which is 15 mels.
    top = 15 + math.log(rate / 2000) / step if rate > 2000 else 0.0075 * rate
    places = np.linspace(0, top, mels + 2)
    edges = np.where(places > 15, 1000 * np.exp(step * (places - 15)), places / 0.015)
    hertz, spans, weights = np.arange(window // 2 + 1) * (rate / window), [], []
    for low, middle, high in zip(edges, edges[1:], edges[2:], strict=False):
        first, stop = hertz.searchsorted([low, high], "right") - [1, 0]  # From a bin of no weight.
        spans.append((first, stop - first))
        weights.append(np.interp(hertz[first:stop], [low, middle, high], [0, 2 / (high - low), 0]))
    return np.array(spans, np.int64), np.concatenate(weights, dtype=np.float32)
