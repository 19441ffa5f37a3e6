"""Following Lightning's training loop.

Lightning makes an epoch's iterator, and reads ahead of one that has no `len`, before it names the epoch. It
does not always load a loader's state, and after a resume its count of epochs may slip. So a feed counts the
epochs that were trained on, and looks at the loop's progress to find the first.
"""

import weakref
from typing import Any

from feedline.core.errors import StateError
from feedline.integrations.callers import caller
from feedline.integrations.feed import NOBODY, Feed, Holder

_DIRECTLY = "Give Lightning ds.to_torch() itself, which has its own threads."


class Fit:
    """Puts a feed where Lightning's next pass over it starts."""

    def __init__(self) -> None:
        self._loaders: weakref.ref[Any] | None = None  # Lightning combines them anew for each `fit`.
        self._is_spent = False  # The feed resumed into an epoch that Lightning has done with.

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, ()

    def begin(self, feed: Feed) -> Holder | None:
        """In `iter`. If it is for training, move the feed, and tell how far Lightning will read ahead."""
        loop, fetcher = _loop(), caller("loops.fetchers")
        if not loop or _loader_of(feed, loop) is None or feed._dataset.stage.live:
            return None
        if fetcher is not None and fetcher is not loop._data_fetcher:
            return None
        is_cycling = caller("loops.fetchers", "__next__") is not None  # Beside a longer loader.
        epoch, is_used = feed._epoch, feed._lead.trained or self._is_spent
        feed._rewind()
        if fetcher is None:  # It only tries whether it can.
            return NOBODY
        self._is_spent = False
        if self._is_new(loop):
            self._resume(feed, loop)
        elif is_cycling or is_used:
            feed.set_epoch(epoch + 1)  # Which forgets the place within this one.
            feed.set_epoch(epoch + (not is_cycling))
        is_ahead = hasattr(fetcher, "batches")
        return Holder(1, lambda _, has_ended: is_ahead and fetcher.length is None and not has_ended)

    def look(self, feed: Feed, has_length: bool) -> None:
        """In `len`, which is the only call that reaches this process's feed through a loader with workers."""
        loop = _loop()
        loader = _loader_of(feed, loop) if loop else None
        if loader is None or loader is feed or not self._is_new(loop):
            return
        epochs, name = loop.epoch_progress.current, type(loader).__name__
        if not (loop.restarting and epochs.started):
            if epochs.processed or not feed._is_loaded:
                feed.set_epoch(epochs.processed)
        elif not hasattr(loader, "state_dict"):
            raise StateError(f"Lightning cannot tell a {name} where this checkpoint left it.", _DIRECTLY)
        elif epochs.started > epochs.processed and (_batches(loop).is_last_batch or not has_length):
            where = "at an epoch's last batch" if has_length else "within an epoch that has no len"
            raise StateError(
                f"Lightning cannot resume a {name} {where}.",
                f"Resume from the end of an epoch. For a run that resumes anywhere:\n{_DIRECTLY}",
            )

    def _is_new(self, loop: Any) -> bool:
        known, self._loaders = self._loaders and self._loaders(), weakref.ref(loop._combined_loader)
        return known is not loop._combined_loader

    def _resume(self, feed: Feed, loop: Any) -> None:
        epochs, batches = loop.epoch_progress.current, _batches(loop)
        if not (loop.restarting and epochs.started):  # As far as Lightning knows, an epoch is starting.
            stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
            unloaded = zip(stateful, loop._combined_loader_states_to_load, strict=False)
            saved: Any = next((state for each, state in unloaded if each is feed), {})
            if saved.get("epoch", -1) >= epochs.processed and saved["position"]:
                feed.load_state_dict(saved)
            elif epochs.processed or not feed._is_loaded:
                feed.set_epoch(max(epochs.processed, saved.get("epoch", 0)))
            return
        if not feed._is_loaded:  # It was saved with a loader that has no state.
            place = {"epoch": epochs.started - 1, "position": batches.current.processed}
            feed.load_state_dict(feed._own_state() | place)
        epoch, position = feed._place()
        if batches.is_last_batch and position:
            if batches.total.completed < batches.total.processed:  # This pass will be the next epoch's.
                feed.set_epoch(epoch + 1)
            else:
                self._is_spent = True


def refuse_resuming(dataset: Any) -> None:
    """For a dataset that is not a feed, and so does not follow the loop."""
    if (loop := _loop()) and loop.trainer.ckpt_path and _loader_of(dataset, loop) is dataset:
        raise StateError("Lightning would resume this dataset in another epoch.", _DIRECTLY)


def count_epoch() -> None:
    """As an epoch is named. Resumed at an epoch's last batch, Lightning begins the next without counting it.

    Every later checkpoint would then pass for an epoch's end, and resume with too many batches.
    """
    if (loop := _loop()) and loop.restarted_mid_epoch:
        epochs = loop.epoch_progress
        if epochs.current.started == epochs.current.processed:
            epochs.increment_ready()
            epochs.increment_started()


def _loop() -> Any:
    return caller("loops.fit_loop")


def _batches(loop: Any) -> Any:
    return loop.epoch_loop.batch_progress


def _loader_of(dataset: Any, loop: Any) -> Any:
    """The training loader that is the dataset, or holds it."""
    for loader in loop._combined_loader.flattened if loop._combined_loader is not None else ():
        if loader is dataset or getattr(loader, "dataset", None) is dataset:
            return loader
    return None
