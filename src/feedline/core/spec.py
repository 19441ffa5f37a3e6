"""A dtype and a shape, and their text form."""

import ast
import keyword
import operator
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from feedline.core import arguments, tree
from feedline.core.dim import Dim, Size, maximum, minimum
from feedline.core.errors import ArgumentError, ShapeError, public
from feedline.core.text import did_you_mean


class _Varies(Dim):
    def __reduce__(self) -> str:
        return "VARIES"  # It stays the same object in another process.


BYTES = np.dtype(object)
VARIES = _Varies("*")  # An axis whose size differs from row to row within one element.

Scope: TypeAlias = dict[str, Dim]  # The names of one declaration: there, the same name is the same Dim.

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["bfloat16", "float16", "float32", "float64"]
_DTYPES = ["bytes", "bool", *_INTEGERS, *_FLOATS, "complex64", "complex128"]
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OPERATORS |= {ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}


class Spec:
    """A dtype and a shape: `Spec("uint8[height, width, 3]")`, or `Spec("uint8", (32, 32, 3))`.

    Attributes:
        dtype: A NumPy dtype. Byte strings have `object`, as their arrays do.
        shape: A tuple of `int`s and `Dim`s.
    """

    __slots__ = ("dtype", "levels", "shape")
    dtype: np.dtype
    shape: tuple[Size, ...]
    levels: tuple[int, ...]  # For an `fl.Ragged` leaf: the axes at which each nested level starts.

    @public
    def __init__(self, text: Any, shape: Iterable[Any] | None = None, *, scope: Scope | None = None) -> None:
        if shape is None and isinstance(text, Spec):
            self.dtype, self.shape, self.levels = text.dtype, text.shape, text.levels
            return
        dtype, sizes = _split(text) if shape is None else (text, shape)
        if isinstance(sizes, str) or not isinstance(sizes, Iterable):
            advice = "Write Spec('float32', (3, 4)), or Spec('float32[3, 4]')."
            raise ArgumentError(f"a shape is a tuple of sizes, not {sizes!r}.", advice)
        scope = {} if scope is None else scope
        self.dtype = as_dtype(dtype)
        self.shape = tuple(as_size(size, scope) for size in sizes)
        self.levels = tuple(axis for axis, size in enumerate(self.shape) if size == VARIES)
        if self.levels[:1] == (0,):
            raise ShapeError(f"the first axis of {self} cannot be *.", "Write ? for an unknown length.")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether every size is a known number."""
        return not any(isinstance(size, Dim) for size in self.shape)

    @property
    def is_bytes(self) -> bool:
        return self.dtype == BYTES

    @property
    def is_nested(self) -> bool:
        """Whether its values are `fl.Ragged`."""
        return bool(self.levels)

    @property
    def outer(self) -> tuple[Size, ...]:
        """The axes above the first nested level: the shape that a row of its column has."""
        return self.shape[: self.levels[0]] if self.levels else self.shape

    def item(self) -> "Spec":
        """The spec of one entry of a nested leaf: `int64[steps, *]` gives `int64[?]`."""
        start, *deeper = self.levels
        stop = deeper[0] if deeper else self.rank
        shape = [Dim() if size == VARIES else size for size in self.shape[start:stop]]
        return Spec(self.dtype, [*shape, *self.shape[stop:]])._nested_at(axis - start for axis in deeper)

    def with_outer(self, outer: Iterable[Any]) -> "Spec":
        """The same entries, nested or not, under other outer axes."""
        outer = tuple(outer)
        if self.levels and not outer:
            return self.item()
        shift = len(outer) - len(self.outer)
        spec = Spec(self.dtype, outer + self.shape[len(self.outer) :])
        return spec._nested_at(axis + shift for axis in self.levels)

    def nested_in(self, count: Size) -> "Spec":
        """The spec of an `fl.Ragged` that holds `count` values of this spec."""
        spec = Spec(self.dtype, [count, *(VARIES if isinstance(size, Dim) else size for size in self.shape)])
        return spec._nested_at([1, *(axis + 1 for axis in self.levels)])

    def _nested_at(self, levels: Iterable[int]) -> "Spec":
        self.levels = tuple(levels)
        return self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str(self).replace(" ", "") == other.replace(" ", "")
        return isinstance(other, Spec) and self.dtype == other.dtype and self.shape == other.shape

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


def as_specs(specs: tree.Tree) -> tree.Tree:
    """One declaration: a tree of specs or their text, in which the same name is the same `Dim`."""
    scope: Scope = {}
    return tree.map_leaves(lambda spec: Spec(spec, scope=scope), specs)


def as_dtype(dtype: Any) -> np.dtype:
    """A supported dtype, from NumPy's spellings or `bytes`."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        return _bfloat16()
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        found = np.dtype("V")
    if found.kind in "OSU":
        return BYTES
    if found.name not in _DTYPES:
        hint = " Text is stored as 'bytes'." if dtype == "string" else did_you_mean(dtype, _DTYPES)
        raise ArgumentError(f"{dtype!r} is not a supported dtype.{hint}", f"Use one of: {', '.join(_DTYPES)}")
    return found.newbyteorder("=")


def kind_of(dtype: np.dtype) -> str:
    """`dtype.kind`, except that bfloat16 is a float, which NumPy does not know."""
    return "f" if dtype.name == "bfloat16" else dtype.kind


def dtype_name(dtype: np.dtype) -> str:
    return "bytes" if dtype == BYTES else dtype.name


def as_size(size: Any, scope: Scope) -> Size:
    """A dimension as users declare one: a number, a `Dim`, None or `?`, `*`, a name, or arithmetic."""
    if isinstance(size, Dim):
        return size.plain()
    if size is None:
        return Dim()
    if isinstance(size, str):
        size = VARIES if size.strip() == "*" else _parse_size(size, scope)
    if isinstance(size, Dim):
        return size
    if isinstance(size, int) and size == -1:
        raise ArgumentError("a dimension cannot be -1.", "Write ? or a name for a size that is unknown.")
    return arguments.integer("a dimension", size)


def _bfloat16() -> np.dtype:
    import ml_dtypes  # Few pipelines need it.

    return np.dtype(ml_dtypes.bfloat16)


def _split(text: Any) -> tuple[str, list[str]]:
    parts = re.fullmatch(r"\s*(\w+)\s*\[(.*)\]\s*", text) if isinstance(text, str) else None
    if hasattr(text, "spec"):
        raise ArgumentError(f"{text!r} is not a spec.", "Pass its .spec instead.")
    if not parts:
        raise ArgumentError(
            f"{text!r} is not a spec.",
            "Write a dtype and a shape in one string: 'int64[]', 'float32[32, 32, 3]' or 'bytes[?]'.",
        )
    return parts[1], re.split(r",(?![^(]*\))", parts[2].strip().removesuffix(",")) if parts[2].strip() else []


def _parse_size(text: str, scope: Scope) -> Size:
    def value(node: ast.expr) -> Size:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Constant(None):
                return Dim()
            case ast.Name(name):
                return scope.setdefault(name, Dim(name))
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                return (minimum if name == "min" else maximum)(value(left), value(right))
        raise SyntaxError

    if keyword.iskeyword(name := text.strip()) and name.islower():  # A feature may be called `class`.
        return value(ast.Name(name))
    if name == "...":
        raise ArgumentError("a spec's rank is always known, so it has no `...`.", "Write ? for each axis.")
    try:
        return value(ast.parse(text.strip().replace("?", "None"), mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        advice = "Write a number, a name, ?, or arithmetic such as 2*n + 1."
        raise ArgumentError(f"{text.strip()!r} is not a dimension.", advice) from None
