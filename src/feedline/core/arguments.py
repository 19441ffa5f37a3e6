"""Checks for the sizes, counts, flags and choices that users pass."""

from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from feedline.core.errors import ArgumentError
from feedline.core.text import did_you_mean, listing

T = TypeVar("T")


def scalar(name: str, value: Any) -> Any:
    """`value` as a Python scalar. NumPy scalars and arrays of rank 0 are accepted, other ranks refused."""
    if shape := _shape(value):
        raise ArgumentError(
            f"{name} must be a scalar (rank 0), but has rank {len(shape)} and shape {list(shape)}.",
            "Pass one value, not a list or an array.",
        )
    return value.item() if hasattr(value, "item") else value


def integer(name: str, value: Any, minimum: int | None = 0) -> int:
    """A whole number of at least `minimum`."""
    value = scalar(name, value)
    if isinstance(value, bool) or not isinstance(value, int):
        advice = "Write it as an int, and divide with // instead of /." if isinstance(value, float) else ""
        raise ArgumentError(f"{name} must be an integer, not {value!r}.", advice)
    if minimum is not None and value < minimum:
        advice = 'Here -1 does not stand for "all" or "automatic": leave it out instead.' * (value == -1)
        raise ArgumentError(f"{name} must be at least {minimum}, not {value}.", advice)
    return value


def number(name: str, value: Any, low: float = -np.inf, high: float = np.inf) -> float:
    """A real number from `low` to `high`."""
    value = scalar(name, value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ArgumentError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def interval(name: str, pair: Any, least: float, most: float) -> tuple[float, float]:
    """A pair (low, high) of real numbers, each from `least` to `most`."""
    if _shape(pair) != (2,):
        raise ArgumentError(f"{name} must be a pair (low, high), not {pair!r}.")
    low, high = (number(f"each end of {name}", end, least, most) for end in pair)
    if low > high:
        advice = f"Write {name}=({high:g}, {low:g})."
        raise ArgumentError(f"{name} must be a pair (low, high), not {pair!r}.", advice)
    return low, high


def flag(name: str, value: Any) -> bool:
    value = scalar(name, value)
    if not isinstance(value, int) or value not in (0, 1):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: T, options: Collection[T]) -> T:
    if not any(isinstance(value, type(option)) and value == option for option in options):
        hint = did_you_mean(value, options)
        raise ArgumentError(f"{name} must be one of {listing(options)}, not {value!r}.{hint}")
    return value


def _shape(value: Any) -> tuple[int, ...]:
    """As `np.shape`, but it reads no values, and lists need not be regular."""
    if isinstance(value, list | tuple | range):
        return len(value), *(_shape(value[0]) if value else ())
    return tuple(getattr(value, "shape", ()))
