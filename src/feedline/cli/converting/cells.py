"""What the cells of a CSV column are. A column becomes numbers only if that loses nothing."""

import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from feedline.core.errors import DataError

_MISSING = r"|na|n/a|#n/a|null|none|<na>|\\n|\?|-"
# Numbers as a spreadsheet displays them: with separators, signs of currency, or percent.
_DISPLAYED = r"[-+(−'$€£¥\s]*\d[\d.,'’\s\x{a0}\x{202f}]*(e[-+]?\d+)?[-)%$€£¥\s]*"


class Cells:
    """One column. `see` all of it, `settle` its type, and then `convert` it."""

    def __init__(self, name: str, decimal: str | None, delimiter: str) -> None:
        self.name, self.decimal = name, decimal or "."
        point = re.escape(self.decimal)
        # Semicolons come from places where 1.234 may well be a thousand and more.
        in_doubt = delimiter == ";" and not decimal
        self.patterns = {  # A cell is of the first kind that it matches.
            "padded": r"[-+]?0\d+",
            "integer": r"[-+]?\d{1,15}",
            "long": r"[-+]?\d+",
            **({"doubtful": r"[-+]?[1-9]\d{0,2}\.\d{3}"} if in_doubt else {}),
            "real": rf"[-+]?(\d+{point}?\d*|{point}\d+)(e[-+]?\d+)?",
            "missing": _MISSING,
            "special": r"[-+]?(nan|inf|infinity)",
            "boolean": "true|false",
            "dotted": r"\d+\.\d{1,2}\.\d[\d.]*|\d+(\.\d+){2,}\.\d{1,2}",  # Dates, versions and addresses.
            "displayed": _DISPLAYED,
            "text": "(?s:.*)",
        }
        self.counts: Counter[str] = Counter()
        self.firsts: dict[str, tuple[str, int, str]] = {}  # By kind: the file, the row, and the cell.
        self.overflows = False
        self.type = pa.string()

    def see(self, cells: Any, rows: Any, path: str) -> None:
        cells = pc.utf8_trim_whitespace(cells)
        for kind, pattern in self.patterns.items():
            matches = _matching(cells, pattern)
            if count := matches.true_count:
                self.counts[kind] += count
                first = pc.index(matches, True).as_py()
                self.firsts.setdefault(kind, (path, rows[first].as_py(), cells[first].as_py()))
                self.overflows |= kind == "long" and not _fit_int64(cells.filter(matches))
                cells, rows = cells.filter(pc.invert(matches)), rows.filter(pc.invert(matches))
            if not len(cells):
                break

    def settle(self) -> str | None:
        """Choose the type. Returns the reason for one that may surprise, and raises if it is in doubt."""
        if "dotted" in self.counts:
            self.counts["text"] += self.counts.pop("dotted")
            self.firsts.setdefault("text", self.firsts["dotted"])
        kinds = set(self.counts) - {"missing"}
        filled = self.counts.total() - self.counts["missing"]
        if not kinds or self.counts["text"] > filled / 2:
            return None
        if "padded" in kinds:
            return f"kept as text, for the leading zero of {self.firsts['padded'][2]}"
        if self.overflows or ("long" in kinds and kinds & {"real", "special"}):
            return "kept as text, as no number type holds all its digits"
        if "displayed" in kinds or ("doubtful" in kinds and "real" not in kinds):
            self._refuse(
                "displayed" if "displayed" in kinds else "doubtful",
                "is not a plain number, and could be misread",
                'If the decimal mark is a comma, pass --decimal ",", and if a point, --decimal ".".\n'
                "Save numbers with a leading - and no thousands separator, currency or percent sign.",
            )
        if "text" in kinds or ("boolean" in kinds and len(kinds) > 1):
            usual = "true or false" if self.counts["boolean"] > filled / 2 else "numbers"
            odd = "text" if "text" in kinds else "boolean" if usual == "numbers" else min(kinds - {"boolean"})
            advice = "Empty the cell if it is missing. Remove the row if it is a total, note or header."
            self._refuse(odd, f"is unlike the rest, which are {usual}", advice)
        self.type = (
            pa.bool_() if "boolean" in kinds else pa.int64() if kinds <= {"integer", "long"} else pa.float64()
        )
        return None

    def convert(self, cells: Any) -> Any:
        if self.type == pa.string():
            return cells
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(_matching(cells, _MISSING), None, pc.utf8_ltrim(cells, "+"))
        return pc.replace_substring(cells, self.decimal, ".").cast(self.type)

    def _refuse(self, kind: str, problem: str, advice: str) -> None:
        path, row, cell = self.firsts[kind]
        raise DataError(
            f"{cell!r:.60}, in row {row:,} of the column {self.name!r}, {problem}.",
            f"{advice}\nOr store the column as text: --text {self.name!r}",
            path=path,
        )


def _matching(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


def _fit_int64(cells: Any) -> bool:
    try:
        pc.utf8_ltrim(cells, "+").cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True
