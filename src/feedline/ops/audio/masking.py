"""SpecAugment's masks (Park et al., 2019)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments, buffers
from feedline.core.column import Column
from feedline.core.errors import ShapeError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.tensor import Tensor
from feedline.graph.trace import apply, as_tensor, traced
from feedline.ops import random


@traced
def spec_augment(
    features: Any,
    *,
    frequency_masks: int = 2,
    frequency_width: int = 27,
    time_masks: int = 2,
    time_width: int = 100,
    time_share: float = 0.2,
    fill: float = 0.0,
    seed: int | None = None,
) -> Any:
    """Blank out random bands of frequencies and runs of frames. Each width up to its limit is equally likely.

    Args:
        features: `[frames, mels]`, as `log_mel` gives.
        frequency_masks: The number of bands.
        frequency_width: The most mels in one.
        time_masks: The number of runs.
        time_width: The most frames in one.
        time_share: The largest share of all the frames in one, so that a short sound keeps most of its own.
        fill: The value that they get.
        seed: Makes the draws repeatable on real arrays.
    """
    op = Mask(
        arguments.integer("frequency_masks", frequency_masks),
        arguments.integer("frequency_width", frequency_width),
        arguments.integer("time_width", time_width),
        arguments.number("time_share", time_share, 0, 1),
        arguments.number("fill", fill),
    )
    masks = op.bands + arguments.integer("time_masks", time_masks)
    return apply(op, features, random.uniform(size=(masks, 2)))


@dataclass(frozen=True)
class Mask(Op):
    """Its second input has two draws for each mask, of which the first `bands` are of frequencies."""

    bands: int
    frequency_width: int
    time_width: int
    time_share: float
    fill: float

    def infer(self, features: Node, draws: Node) -> Spec:
        if features.spec.rank != 2 or features.spec.dtype.kind != "f":
            advice = "Call it after fl.audio.log_mel, and before batch."
            raise ShapeError(f"spec_augment takes floats of [frames, mels], not {features.spec}.", advice)
        return features.spec

    def lengths(self, node: Node) -> dict[int, Tensor]:
        return dict(enumerate(map(as_tensor, Tensor(node.inputs[0]).shape)))

    def run(self, features: Column, draws: Column) -> Column:
        given, drawn = features.packed(), draws.dense().values
        out = replace(given, values=buffers.empty(given.values.size, given.values.dtype))
        out.values[:] = given.values
        is_band = np.arange(drawn.shape[1]) < self.bands
        frames, mels = given.shapes[:, :1], given.shapes[:, 1:]
        longest = np.minimum((frames * self.time_share).astype(np.int64), self.time_width)
        widest = np.where(is_band, np.minimum(mels, self.frequency_width), longest)
        widths = (drawn[..., 0] * (widest + 1)).astype(np.int64)
        starts = (drawn[..., 1] * (np.where(is_band, mels, frames) - widths + 1)).astype(np.int64)
        for row, masks in enumerate(np.stack([starts, starts + widths], axis=-1).tolist()):
            target = out.row(row)
            for number, (start, stop) in enumerate(masks):
                (target.T if number < self.bands else target)[start:stop] = self.fill
        return out
