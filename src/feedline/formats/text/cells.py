"""What the cells of a CSV column are. A column becomes numbers only if that loses nothing."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from feedline.core.column import Column
from feedline.core.errors import GuardError
from feedline.core.spec import Spec
from feedline.formats.arrow.kinds import Kind, refused
from feedline.formats.arrow.values import Values
from feedline.formats.reading.columns import Foreign
from feedline.formats.selection import Leaf
from feedline.formats.text.content import shown
from feedline.formats.text.rounding import has_huge, rounded

TEXT = pa.large_binary()

_MISSING = r"|na|n/a|#n/a|null|none|<na>|\\n|\?|-"
_SPECIAL = r"[-+]?(nan|inf|infinity)"
# Numbers as a spreadsheet displays them: with separators, signs of currency, or percent.
_DISPLAYED = r"[-+(−'$€£¥\s]*\d[\d.,'’\s\x{a0}\x{202f}]*(e[-+]?\d+)?[-)%$€£¥\s]*"
_STRAY_WORDS = 10  # More different words than this among numbers are no notes: the column holds codes.
_PLAIN_NUMBERS = (
    'If the decimal mark is a comma, pass decimal=",", and if a point, decimal=".".\n'
    "Save numbers with a leading - and no thousands separator, currency or percent sign."
)


class Sample:
    """Some cells of one column."""

    def __init__(self, name: str, decimal: str | None) -> None:
        self.name, self.counts = name, Counter[str]()
        self._patterns = {  # A cell is of the first kind that it matches.
            "padded": r"[-+]?0\d+",
            "integer": r"[-+]?\d{1,15}",
            "long": r"[-+]?\d+",
            **({} if decimal else {"doubtful": r"[-+]?[1-9]\d{0,2}\.\d{3}"}),
            "real": _real(decimal or "."),
            "missing": _MISSING,
            "special": _SPECIAL,
            "boolean": "true|false",
            "dotted": r"\d+\.\d{1,2}\.\d[\d.]*|\d+(\.\d+){2,}\.\d{1,2}",  # Dates, versions and addresses.
            "displayed": _DISPLAYED,
        }
        self._firsts: dict[str, tuple[str, str]] = {}  # By kind: a file, and a cell of it.
        self._words: set[str] = set()
        self._overflows = False

    def see(self, cells: Any, path: str) -> None:
        cells = pc.utf8_trim_whitespace(cells)
        for kind, pattern in self._patterns.items():
            if count := (matches := _matching(cells, pattern)).true_count:
                self.counts["text" if kind == "dotted" else kind] += count
                self._firsts.setdefault(kind, (path, cells[pc.index(matches, True).as_py()].as_py()))
                self._overflows |= kind == "long" and _cast(cells.filter(matches), pa.int64()) is None
                cells = cells.filter(pc.invert(matches))
        self.counts["text"] += len(cells)
        if not self.has_codes:
            self._words.update(cells.unique()[: _STRAY_WORDS + 1].to_pylist())

    @property
    def has_codes(self) -> bool:
        return len(self._words) > _STRAY_WORDS

    def kind(self) -> Kind:
        """That of most cells. Reading refuses the others, each in its turn."""
        counts = +self.counts
        has_gaps, kinds = bool(counts.pop("missing", 0)), set(counts)
        is_inexact = self._overflows or ("long" in kinds and kinds & {"real", "special"})
        is_text = self.has_codes or counts["text"] > counts.total() / 2
        if not kinds or is_text or "padded" in kinds or is_inexact:
            return Kind(TEXT)
        if "displayed" in kinds or ("doubtful" in kinds and "real" not in kinds):
            path, cell = self._firsts["displayed" if "displayed" in kinds else "doubtful"]
            advice = f"{_PLAIN_NUMBERS}\nOr read the column as text: text=[{self.name!r}]"
            return refused(f"{shown(cell)} is not a plain number, and could be misread.", advice, path)
        if counts["boolean"] > (counts.total() - counts["text"]) / 2:
            return Kind(pa.bool_(), has_gaps=has_gaps)
        return Kind(pa.float64() if kinds & {"real", "special"} else pa.int64(), has_gaps=has_gaps)


@dataclass(frozen=True)
class Cells(Foreign):
    """Those of one column, which become whatever its leaf is."""

    array: Any
    decimal: str | None  # None if it is in doubt.

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "Cells":
        return replace(self, array=self.array[rows])

    def column(self, leaf: Leaf) -> Column:
        if not leaf.spec.is_bytes:
            numbers = self._converted(type_for(leaf.spec), leaf)
            if not leaf.is_declared and has_huge(numbers):
                self._refuse_rounded(leaf)
            return Values(numbers).column(leaf)
        has_default = leaf.default is not None
        cells = pc.if_else(pc.equal(self.array, ""), None, self.array) if has_default else self.array
        return Values(cells).column(leaf)

    def _refuse_rounded(self, leaf: Leaf) -> None:
        for row in pc.indices_nonzero(_matching(self.array, r"\s*[-+]?\d{16,}\s*")).to_pylist():
            if Decimal(cell := self.array[row].as_py().strip()) != Decimal(float(cell)):
                raise rounded(cell, leaf.key, row)

    def _converted(self, type: Any, leaf: Leaf) -> Any:
        decimal = self.decimal or "."
        is_plain = decimal == "." and not (pa.types.is_integer(type) and _has_leading_zeros(self.array))
        if is_plain and (quick := _cast(self.array, type, pa.Array.cast)) is not None:
            return quick
        cells, point = pc.utf8_trim_whitespace(self.array), re.escape(decimal)
        cells = pc.if_else(_matching(cells, _MISSING), None, cells)
        if type == pa.bool_():
            wanted, pattern, plain = "true or false", "true|false|0|1", cells
        elif type == pa.float64():
            wanted, pattern = "a number", f"{_real(decimal)}|{_SPECIAL}"
            plain = pc.replace_substring(cells, decimal, ".")
        else:  # In the sample, 007 would have made the column text, and 1.000 may be a thousand.
            digits = r"\d+" if leaf.is_declared else r"(0|[1-9]\d*)"
            zeros = "0*" if self.decimal else "(0{0,2}|0{4,})"
            wanted, pattern = "an integer", rf"[-+]?{digits}({point}{zeros})?"
            plain = pc.replace_substring_regex(cells, f"{point}0*$", "")
        if (row := pc.index(_matching(cells, pattern), False).as_py()) < 0:
            if (numbers := _cast(plain, type)) is not None:
                return numbers
            row = next(n for n in range(len(plain)) if _cast(plain[n : n + 1], type) is None)
            wanted = f"an {type}"
        raise GuardError(
            f"expected {wanted}, but the cell is {shown(self.array[row].as_py())}.",
            "Empty the cell if it is missing, and remove the row if it is a note. Or declare the column in "
            f"features, or read it as text: text=[{leaf.key!r}]",
            row=row,
        )


def type_for(spec: Spec) -> Any:
    """The type that a declared column is parsed into."""
    if spec.is_bytes or spec.dtype == "uint64":
        return TEXT if spec.is_bytes else pa.uint64()
    return {"b": pa.bool_(), "i": pa.int64(), "u": pa.int64()}.get(spec.dtype.kind, pa.float64())


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell.strip(), re.IGNORECASE))


def is_missing(cell: str) -> bool:
    return bool(re.fullmatch(f"{_MISSING}|{_SPECIAL}", cell.strip(), re.IGNORECASE))


def _has_leading_zeros(cells: Any) -> bool:
    """pyarrow's cast takes 007 for 7, and 0x10 for 16."""
    zeros = pc.starts_with(cells, "0").true_count + pc.starts_with(cells, "-0").true_count
    return bool(zeros and zeros > pc.equal(cells, "0").true_count)


def _real(decimal: str) -> str:
    return rf"[-+]?(\d+{re.escape(decimal)}?\d*|{re.escape(decimal)}\d+)(e[-+]?\d+)?"


def _matching(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


def _cast(cells: Any, type: Any, cast: Any = lambda cells, type: pc.utf8_ltrim(cells, "+").cast(type)) -> Any:
    with contextlib.suppress(pa.ArrowInvalid):
        return cast(cells, type)
    return None
