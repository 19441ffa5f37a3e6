"""The epoch counter of one iterable object."""

from typing import Any

from feedline.core import arguments
from feedline.core.errors import StateError
from feedline.runtime import state
from feedline.runtime.iterator import Iterator
from feedline.runtime.options import Options
from feedline.runtime.stage import Stage
from feedline.runtime.state import Progress


class Epochs:
    """Knows where the next `iter` starts, and how far the latest one has come."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._next = Progress(0)
        self._latest: Progress | None = None  # None once `set` or `load` has overruled it.
        self.is_placed = False  # By `set` or `load`, with no `iter` since.

    def begin(self, options: Options) -> Iterator:
        if self._stage.distributed and self._latest and not self._is_over(self._latest):
            raise StateError(
                f"epoch {self._latest.epoch} of this distributed dataset was left unfinished, so another "
                "iter() could put this rank in a different epoch from the others.",
                "Say which epoch is meant, on every rank: ds.set_epoch(n)\n"
                "To look at a batch without starting an epoch: ds.first()",
            )
        progress = self._next
        self._follow(progress)
        return Iterator(self._stage, options, progress, on_load=self._follow)

    def set(self, epoch: Any) -> None:
        epoch = arguments.integer("epoch", epoch)
        # A training loop calls `set_epoch` after loading a state, and must not lose its place by that.
        self._next, self._latest = self._next if self._next.epoch == epoch else self._next.of(epoch), None
        self.is_placed = True

    def save(self) -> dict[str, Any]:
        return state.save(
            self._stage, self._latest if self._latest and not self._latest.finished else self._next
        )

    def load(self, saved: Any, strict: bool) -> None:
        self._next, self._latest = state.load(self._stage, saved, strict=strict), None
        self.is_placed = True

    def _follow(self, progress: Progress) -> None:
        self._latest, self._next = progress, progress.of(progress.epoch + 1)
        self.is_placed = False

    def _is_over(self, progress: Progress) -> bool:
        """A loop that knows the length takes that many elements, and never sees the end."""
        stage = self._stage
        return progress.finished or (stage.is_counted and progress.position >= stage.count())
