"""`feedline inspect`: what is in some files, and the code that reads them."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

import feedline as fl
from feedline.cli import contents, terminal
from feedline.cli.findings import Findings, Report, findings_of
from feedline.cli.request import Request, reading
from feedline.cli.terminal import DOUBT, FAINT, NAME, SPEC, Words, WrongCall, say
from feedline.core.text import counted
from feedline.storage.splits import Split

_THUMBNAILS, _SIDE = 4, 24


@reading
def inspect(
    request: Request,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Save the first images here.")] = None,
) -> None:
    """Describe each feature, and print code that reads the files."""
    if sheet and (sheet.suffix.lower() != ".png" or not sheet.parent.is_dir()):
        raise WrongCall(f"--sheet takes a .png file in a folder that exists, not {str(sheet)!r}.")
    if not sheet and "split" not in request.arguments and (splits := request.hub_splits()):
        return _list(request, splits, as_json)
    found = findings_of(request.call().without(request.drop))
    if as_json:
        print(json.dumps(found.report, indent=2))
    else:
        _show(found)
    if sheet:
        found.sheet().save(sheet)
        terminal.note(f"the contact sheet is in {sheet}")
    if found.report["damaged"]:
        raise typer.Exit(1)


def _list(request: Request, splits: list[Split], as_json: bool) -> None:
    """A dataset of the Hub may be terabytes, so none of it is read."""
    report: Report = {"splits": [split._asdict() for split in splits], "warnings": [], "code": ""}
    try:
        report["code"] = request.call_of(next((s for s in splits if s.name == "train"), splits[0])).code()
    except fl.DataError as error:
        if not error.is_damage:
            raise
        report["warnings"].append(str(error))
    if as_json:
        return print(json.dumps(report, indent=2))
    rows: list[list[Words]] = [[(title, FAINT) for title in ("config", "split", "files", "size", "")]]
    for each in splits:
        files = each.files if isinstance(each.files, str) else f"{each.files[0]} and others"
        rows.append([each.config, (each.name, NAME), f"{each.shards:,}", decimal(each.size), files])
    terminal.table(rows, right=[2, 3])
    say()
    say(("To inspect one, name its files, or add --with split=NAME.", FAINT))
    _conclude(report)


def _show(found: Findings) -> None:
    report, records = found.report, found.report["records"]
    say(
        (counted(records, "record"), NAME),
        f" in {counted(report['files'], 'file')}, {decimal(report['bytes'])}",
    )
    if splits := report.get("splits"):
        sizes = (f"{name} ({count:,})" if count else name for name, count in splits.items())
        say(f"A TensorFlow Datasets folder, with the splits {', '.join(sizes)}")
    features = report["features"] or ({"(payload)": report["payloads"]} if "payloads" in report else {})
    if features:
        rows = [_row(name, facts, records) for name, facts in features.items()]
        titles = zip(
            ("feature", "spec", "present", "values", "content"), zip(*rows, strict=True), strict=True
        )
        say()
        terminal.table([[(title * any(cells), FAINT) for title, cells in titles], *rows], right=[2])
    for name, images in found.images.items() if terminal.out.color_system in ("256", "truecolor") else ():
        small = [contents.thumbnail(image, _SIDE) for image in images[:_THUMBNAILS]]
        if drawn := [each for each in small if each is not None]:
            terminal.heading(name)
            terminal.pictures(drawn)
    _conclude(report)


def _conclude(report: Report) -> None:
    for warning in report["warnings"]:
        say()
        terminal.labelled("warning", DOUBT, warning)
    if report["code"]:
        say()
        say(("# To read them:", FAINT))
        terminal.paragraph(report["code"], SPEC)


def _row(name: str, facts: Report, records: int) -> list[Words]:
    present = facts.get("present")
    forms = {"steps": "steps {}", "lengths": "length {}", "range": "{}", "sizes": "{} B"}
    values = [form.format(_span(*facts[key])) for key, form in forms.items() if key in facts]
    values += [f"{facts['not_finite']:,} NaN or infinite"] if "not_finite" in facts else []
    share = "" if present is None else "all" if present == records else f"{present:,}"
    return [(name, NAME), (facts["spec"], SPEC), share, "; ".join(values), facts.get("description", "")]


def _span(low: float, high: float) -> str:
    ends = (
        f"{end:,.6g}" if isinstance(end, float) else str(end) if isinstance(end, bool) else f"{end:,}"
        for end in (low, high)
    )
    return " to ".join(dict.fromkeys(ends))
