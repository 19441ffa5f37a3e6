"""The ways in which four numbers describe a box."""

from dataclasses import dataclass

import numpy as np

from feedline.core.column import Column
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op

BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "rel_yxyx")


def corners_of(boxes: np.ndarray, box_format: str, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `x, y` of each box's first and last corner, in an image of that height and width."""
    first, second = np.split(boxes.astype(np.float64), 2, axis=1)
    if box_format == "rel_yxyx":
        return (first * size)[:, ::-1], (second * size)[:, ::-1]
    if box_format == "cxcywh":
        return first - second / 2, first + second / 2
    return first, first + second if box_format == "xywh" else second


def formatted(first: np.ndarray, last: np.ndarray, box_format: str, size: np.ndarray) -> np.ndarray:
    if box_format == "rel_yxyx":
        return np.hstack([first[:, ::-1], last[:, ::-1]]) / np.tile(size.clip(1), 2)
    if box_format == "cxcywh":
        return np.hstack([(first + last) / 2, last - first])
    return np.hstack([first, last - first if box_format == "xywh" else last])


@dataclass(frozen=True)
class InUnits(Op):
    """Passes boxes on, unless they are plainly fractions where the format has pixels, or the reverse."""

    box_format: str

    def infer(self, boxes: Node) -> Spec:
        return boxes.spec

    def run(self, column: Column) -> Column:
        boxes = column.packed().values.reshape(-1, 4)
        owners = np.arange(column.rows).repeat(column.sizes // 4)
        if self.box_format == "rel_yxyx":
            wrong = (boxes > 2).any(axis=1)
            problem = "fractions"
            advice = "Give the format that the boxes have: Scene(..., box_format='xyxy')"
        else:  # All of an element's boxes are in the first pixel, and no crop has left this one there.
            with np.errstate(invalid="ignore"):
                first, last = corners_of(boxes, self.box_format, np.ones(2))
            wrong = ((first > 0) & (first < last)).all(axis=1)
            wrong &= ~np.isin(owners, owners[~(boxes <= 1).all(axis=1)])
            problem = "pixels"
            advice = (
                "Scale fractions, such as YOLO's: boxes * np.stack([width, height, width, height])\n"
                "For TensorFlow's, pass box_format='rel_yxyx'."
            )
        if wrong.any():
            box = ", ".join(f"{number:g}" for number in boxes[wrong][0].tolist())
            problem = f"the format {self.box_format!r} is in {problem}, but the box [{box}] is not."
            raise DataError(problem, advice, row=int(owners[wrong][0]))
        return column
