"""Which framework is calling.

Trainers read ahead of their step, count epochs of their own and divide batches among ranks, and they tell a
dataset none of it. The call stack is the one place where it shows.
"""

import sys
from typing import Any

from feedline.core.errors import StateError

_LIBRARIES = {
    "feedline",
    "torch",
    "torchdata",
    "accelerate",
    "lightning",
    "pytorch_lightning",
    "transformers",
}


def caller(module: str, method: str | None = None) -> Any:
    """The object whose method is calling, from a module whose name ends so, with no user's code between."""
    frame: Any = sys._getframe(1)
    while frame and (name := frame.f_globals.get("__name__") or "").partition(".")[0] in _LIBRARIES:
        if name.endswith(module) and method in (None, frame.f_code.co_name) and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def refuse_plain_trainer() -> None:
    """Hugging Face's `Trainer` asks every dataset for its length before it uses it."""
    if (trainer := caller("transformers.trainer")) and not hasattr(trainer, "takes_pipelines"):
        raise StateError(
            "transformers.Trainer would batch this pipeline's batches, repeat its epochs, and resume on "
            "other data.",
            "Use its subclass, which takes the same arguments:\n"
            "  from feedline.integrations.transformers import Trainer",
        )
