"""A window is a list of axes. Each walks along one axis of the source, changed by some steps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

TAKE, FLIP, SHARE = range(3)


@dataclass(frozen=True)
class Ref:
    """A number that differs from row to row: the op's input at `index`, where the source is input 0."""

    index: int


class Step(NamedTuple):
    """One change to an axis. Its numbers are ints or `Ref`s; `move` also takes traced values."""

    kind: int
    numbers: tuple[Any, ...] = ()
    pads: bool = False  # Whether it may reach beyond the axis, where the fill value is.


class Axis(NamedTuple):
    source: int | None  # None for a new axis of size 1.
    steps: tuple[Step, ...] = ()

    @property
    def pads(self) -> bool:
        return any(step.pads for step in self.steps)

    @property
    def size(self) -> Any:
        """Its size, or None if that is still the size of the source's axis."""
        sizes = [step.numbers[1] for step in self.steps if step.kind == TAKE]
        return sizes[-1] if sizes else 1 if self.source is None else None

    def take(self, start: Any, size: Any, step: Any = 1, *, pads: bool = False) -> "Axis":
        """The `size` positions `start`, `start + step` and so on."""
        return Axis(self.source, (*self.steps, Step(TAKE, (start, size, step), pads)))

    def flip(self, where: Any = 1) -> "Axis":
        """Reversed, in the rows where a boolean is true."""
        return Axis(self.source, (*self.steps, Step(FLIP, (where,))))

    def shared(self) -> "Axis":
        """A second axis along this one. The first has already moved the window to where both start."""
        return Axis(self.source, (*self.steps, Step(SHARE))) if self.steps else self


def whole(rank: int) -> list[Axis]:
    """The axes of a window that changes nothing."""
    return [Axis(axis) for axis in range(rank)]
