"""Going through a function's code, with that of the functions and comprehensions inside it."""

from collections.abc import Iterator
from types import CodeType


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it names, in the same order in any process."""
    return (name for each in codes_in(code) for name in each.co_names)
