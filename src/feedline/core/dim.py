"""Sizes that are unknown until a record is read, and what can be proved about them."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from feedline.core.errors import ShapeError
from feedline.core.origin import Origin

_STEPS: dict[str, np.ufunc] = {"//": np.floor_divide, "%": np.remainder, "min": np.minimum, "max": np.maximum}
_MOST_ATOMS = 64


@dataclass(frozen=True, eq=False)
class Symbol:
    """One unknown size, never negative. Equal to itself alone, whatever its name."""

    name: str
    origin: Origin | None = None
    feature: str | None = None  # The feature whose length or value it is.
    short_of: int | None = None  # Set on a batch dimension: the size of every batch but the last.
    serial: int = field(default_factory=itertools.count().__next__)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Derived:
    """A step that a polynomial cannot hold: `//`, `%`, `min` or `max`."""

    op: str
    left: "Size"
    right: "Size"

    def __str__(self) -> str:
        if self.op in ("min", "max"):
            return f"{self.op}({self.left}, {self.right})"
        left, right = (f"({x})" if " " in str(x) else str(x) for x in (self.left, self.right))
        return f"{left} {self.op} {right}"


Atom: TypeAlias = Symbol | Derived
Terms: TypeAlias = Mapping[tuple[Atom, ...], int]


class Dim:
    """An unknown size, or arithmetic on such sizes: `Dim("n")`, `2 * n + 1`.

    Two `Dim`s are equal when they are the same expression in the same unknowns. Names play no part.
    """

    __slots__ = ("terms",)
    terms: Terms  # A polynomial: each product of atoms, with its coefficient.

    def __init__(
        self,
        name: str = "?",
        *,
        origin: Origin | None = None,
        feature: str | None = None,
        short_of: int | None = None,
    ) -> None:
        self.terms = {(Symbol(str(name), origin or Origin.here(), feature, short_of),): 1}

    @property
    def symbol(self) -> Symbol | None:
        """The unknown, if this is a bare one rather than arithmetic."""
        match list(self.terms.items()):
            case [((Symbol() as symbol,), 1)]:
                return symbol
        return None

    @property
    def name(self) -> str:
        return str(self)

    @property
    def origin(self) -> Origin | None:
        """The line of user code where its first unknown arose."""
        return next(symbols(self)).origin

    def plain(self) -> "Dim":
        """The size alone, without whatever a subclass carries along with it."""
        return self

    def __add__(self, other: Any) -> "Size":
        if not _is_size(other):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return _from_terms(total)

    def __mul__(self, other: Any) -> "Size":
        if not _is_size(other):
            return NotImplemented
        total: Counter[tuple[Atom, ...]] = Counter()
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            total[tuple(sorted(left + right, key=_rank))] += a * b
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: Any) -> "Size":
        return self + -other if _is_size(other) else NotImplemented

    def __rsub__(self, other: Any) -> "Size":
        return -self + other if _is_size(other) else NotImplemented

    def __floordiv__(self, other: Any) -> "Size":
        return _divide("//", self, other)

    def __rfloordiv__(self, other: Any) -> "Size":
        return _divide("//", other, self)

    def __mod__(self, other: Any) -> "Size":
        return _divide("%", self, other)

    def __rmod__(self, other: Any) -> "Size":
        return _divide("%", other, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        text = ""
        for atoms, factor in sorted(self.terms.items(), key=lambda term: (term[1] < 0, -len(term[0]))):
            alone = len(atoms) == 1 and (factor == 1 or (factor == -1 and text))
            parts = [f"({a})" if isinstance(a, Derived) and a.op in "//%" and not alone else a for a in atoms]
            product = "*".join(map(str, parts if abs(factor) == 1 and atoms else [abs(factor), *parts]))
            text += f" {'-' if factor < 0 else '+'} {product}" if text else "-" * (factor < 0) + product
        return text


Size: TypeAlias = int | Dim


def of(symbol: Symbol) -> Any:
    """The `Dim` that is this unknown alone."""
    return _from_terms({(symbol,): 1})


def minimum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _from_terms({(Derived("min", a, b),): 1})


def maximum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _from_terms({(Derived("max", a, b),): 1})


def is_unwieldy(size: Size) -> bool:
    """Whether it is so long that reasoning with it would cost more than it tells."""
    return isinstance(size, Dim) and next(itertools.islice(_atoms(size), _MOST_ATOMS, None), None) is not None


def bounds(size: Size) -> tuple[float, float]:
    """A range that surely holds `size`."""
    low = high = 0.0
    for atoms, factor in _terms(size).items():
        span: tuple[float, float] = (factor, factor)
        for atom in atoms:
            corners = [a * b if a and b else 0 for a in span for b in _atom_bounds(atom)]
            span = min(corners), max(corners)
        low, high = low + span[0], high + span[1]
    return low, high


def equal(a: Size, b: Size) -> bool | None:
    """True if provably equal, False if provably different, None if only the data can tell."""
    gap = a - b
    if not isinstance(gap, Dim):
        return gap == 0
    low, high = bounds(gap)
    step = math.gcd(*(factor for atoms, factor in gap.terms.items() if atoms))
    return False if low > 0 or high < 0 or gap.terms.get((), 0) % step else None


def unify(a: Size, b: Size) -> Size | None:
    """The more telling of two sizes that must be equal, or None if they cannot be."""
    if equal(a, b) is False:
        return None
    refuse_fixed_batch(a, b)
    return min(a, b, key=_vagueness)


def refuse_fixed_batch(a: Size, b: Size) -> None:
    """Raise if `a == b` holds for one size of a batch alone, though the last batch can be short."""
    if (found := linear(a - b)) and found[0].short_of:
        batch, factor, constant = found
        size = batch.short_of
        raise ShapeError(
            f"the batch dimension cannot be fixed at {-constant // factor}: "
            f"the last batch can be shorter than {size}.",
            f"The batches are made here:\n  {batch.origin}\n"
            f"Drop the short batch:  ds.batch({size}, drop_remainder=True)\n"
            f"Or fill it up:         ds.batch({size}, pad_remainder=True)\n"
            f"Or never run out:      ds.repeat().batch({size})",
        )


def linear(size: Size) -> tuple[Symbol, int, int] | None:
    """`(n, a, b)`, if `size` has the form `a*n + b`."""
    match [(atoms, factor) for atoms, factor in _terms(size).items() if atoms]:
        case [((Symbol() as symbol,), factor)]:
            return symbol, factor, _terms(size).get((), 0)
    return None


def symbols(size: Size) -> Iterator[Symbol]:
    """The unknowns that `size` is made of."""
    return (atom for atom in _atoms(size) if isinstance(atom, Symbol))


def evaluate(size: Size, values: Mapping[Symbol, Any]) -> Any:
    """`size` as a number, or an array of them, given the value of each of its unknowns."""

    def value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return values[atom]
        return _STEPS[atom.op](evaluate(atom.left, values), evaluate(atom.right, values))

    return sum(factor * math.prod(map(value, atoms)) for atoms, factor in _terms(size).items())


def _atoms(size: Size) -> Iterator[Atom]:
    for atom in itertools.chain.from_iterable(_terms(size)):
        yield atom
        if isinstance(atom, Derived):
            yield from itertools.chain(_atoms(atom.left), _atoms(atom.right))


def _vagueness(size: Size) -> tuple[int, int, str, int]:
    """An order that does not depend on which side a size came from: numbers, short batches, names, `?`."""
    if not isinstance(size, Dim):
        return 0, 0, "", 0
    first = next(symbols(size))
    kind = 1 if first.short_of else 3 if "?" in str(size) else 2
    return kind, -(first.short_of or 0), str(size), first.serial  # The larger batch has room for both.


def _is_size(value: Any) -> bool:
    return isinstance(value, Dim | int) or (hasattr(value, "__index__") and hasattr(value, "is_integer"))


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): operator.index(size)}


def _from_terms(terms: Terms) -> Size:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    dim = object.__new__(Dim)
    dim.terms = terms
    return dim


def _rank(atom: Atom) -> tuple[list[int], str]:
    return [symbol.serial for symbol in symbols(_from_terms({(atom,): 1}))], str(atom)


def _divide(op: str, a: Any, b: Any) -> Size:
    if not (_is_size(a) and _is_size(b)):
        return NotImplemented
    if b == 0:
        raise ShapeError(f"cannot divide the size {a} by zero.")
    quotient, rest = {}, dict(_terms(a))
    if len(_terms(b)) == 1:  # Terms that the divisor divides exactly move out of the division.
        ((divisor, scale),) = _terms(b).items()
        for atoms, factor in _terms(a).items():
            if factor % scale == 0 and Counter(divisor) <= Counter(atoms):
                quotient[tuple((Counter(atoms) - Counter(divisor)).elements())] = rest.pop(atoms) // scale
    left = _from_terms(rest)
    if left == 0:
        tail: Size = 0
    elif isinstance(left, Dim) or isinstance(b, Dim):
        tail = _from_terms({(Derived(op, left, b),): 1})
    else:
        tail = left // b if op == "//" else left % b
    return _from_terms(quotient) + tail if op == "//" else tail


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return (1, atom.short_of) if atom.short_of else (0, math.inf)
    (a_low, a_high), (b_low, b_high) = bounds(atom.left), bounds(atom.right)
    if atom.op == "min":
        return min(a_low, b_low), min(a_high, b_high)
    if atom.op == "max":
        return max(a_low, b_low), max(a_high, b_high)
    if b_low < 0:
        return -math.inf, math.inf
    return (0, b_high - 1) if atom.op == "%" else (min(a_low, 0), max(a_high, 0))
