"""The lines under an element's images: its label, and its other scalars."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline.core.ragged import Ragged
from feedline.core.text import printable

_LINES = 3
_LABELS = ("label", "class", "target")

ClassNames: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]] | None  # With several labels, by leaf.


def caption_of(values: dict[str, Any], class_names: ClassNames) -> list[str]:
    """The label first, and then other scalars. In a tuple, the first leaf that can be a label is one."""
    labels: list[str] = []
    rest = []
    for name, leaf in values.items():
        if isinstance(leaf, Ragged):
            continue
        value = np.asarray(leaf, object if isinstance(leaf, bytes) else None)
        last = name.rpartition("/")[2].lower()
        is_label = not labels and (last.isdigit() or any(word in last for word in _LABELS))
        names = class_names.get(name) if isinstance(class_names, Mapping) else class_names
        is_label |= isinstance(class_names, Mapping) and name in class_names
        named = functools.partial(class_name, () if names is None else names)
        if is_label and value.dtype.kind in "iu" and value.ndim <= 1 and value.size:
            labels.append(", ".join(map(named, value.ravel()[:8].tolist())))
        elif is_label and value.dtype.kind == "f" and value.ndim == 1 and value.size > 1:
            # It is one-hot, or mixed.
            best = [index for index in (-value).argsort(kind="stable")[:2] if value[index] > value.min()]
            labels += [f"{value[index]:.2f} " * bool(value[index] != 1) + named(index) for index in best]
        elif value.size == 1:
            item = value.item()
            text = item[:200].decode(errors="replace") if isinstance(item, bytes) else item
            rest.append(f"{last}: {text:.4g}" if isinstance(text, float) else f"{last}: {text}")
    return [printable(line) for line in (labels + rest)[:_LINES]]


def class_name(names: Sequence[str], number: int) -> str:
    return str(names[number] if 0 <= number < len(names) else number)
