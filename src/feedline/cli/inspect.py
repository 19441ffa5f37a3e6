"""`feedline inspect`: what is in some files, and the code that reads them."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

import feedline as fl
from feedline.cli import contents, terminal
from feedline.cli.census import Census
from feedline.cli.contents import Content
from feedline.cli.files import Files, open_files, payloads, record_names, shown
from feedline.cli.terminal import DOUBT, FAINT, NAME, SPEC, Words, WrongCall, say
from feedline.core import tree
from feedline.core.text import counted, listing
from feedline.dataset.sheet import Sheet, contact_sheet
from feedline.formats.tfds.info import Folder, splits_of
from feedline.formats.tfrecord import sidecar

Report = dict[str, Any]  # What --json prints.


def inspect(
    files: Files,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Save the first images here.")] = None,
) -> None:
    """Describe each feature, and print code that reads the files."""
    if sheet and (sheet.suffix.lower() != ".png" or not sheet.parent.is_dir()):
        raise WrongCall(f"--sheet takes a .png file in a folder that exists, not {str(sheet)!r}.")
    names = record_names(files)
    is_tfds = len(names) == 1 and os.path.isfile(os.path.join(names[0], "dataset_info.json"))
    report, draw = _of_tfds(names[0]) if is_tfds else _of_records(names)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    if sheet:
        draw().save(sheet)
        terminal.note(f"the contact sheet is in {sheet}")
    if report["damaged"]:
        raise typer.Exit(1)


def _of_records(names: list[str]) -> tuple[Report, Any]:
    files = open_files(names)
    written = sidecar.schema_of(files)
    damage: list[fl.DataError] = []
    census = Census(payloads(files, "Reading", damage.append), written)
    if damage and not census.records:
        raise damage[0]
    found = {name: census.content(name) for name in census.schema.features}
    report = {
        "records": census.records,
        "files": len(files.paths),
        "bytes": sum(max(size, 0) for size in files.sizes),
        "damaged": len(damage),
        "features": {name: _feature(census, name, content) for name, content in found.items()},
        "warnings": _warnings(census, damage),
        "code": _code(names, census, found, skip=bool(damage)),
    }
    if census.stranger:
        tally = census.payloads
        content = contents.of_strings("record", tally.strings, tally.low == tally.high)
        report["payloads"] = {
            "spec": "bytes[]",
            "sizes": [int(tally.low), int(tally.high)],
            **_described(content),
        }
    return report, lambda: _sheet(census, found)


def _of_tfds(folder: str) -> tuple[Report, Any]:
    """The records as they are stored or, if the shards are absent, what the metadata says of them."""
    splits = splits_of(Folder(folder))
    paths = [path for split in splits.values() for path in split.paths]
    absent = set(Folder(folder).absent(paths))
    whole = [name for name, split in splits.items() if absent.isdisjoint(split.paths)] or list(splits)
    split = "train" if "train" in whole or not whole else whole[0]
    ds = fl.read_tfds(folder, split)
    if present := [path for path in paths if path not in absent]:
        report, _ = _of_records(present)
    else:
        specs = zip(tree.names(ds.spec), tree.leaves(ds.spec), strict=True)
        report = {"records": 0, "files": 0, "bytes": 0, "damaged": 0, "warnings": []}
        report["features"] = {name: {"spec": str(spec)} for name, spec in specs}
    if absent:
        names = listing(sorted(map(os.path.basename, absent)), 2)
        report["warnings"].append(f"missing, of {counted(len(paths), 'shard')} in the metadata: {names}.")
    report["splits"] = {name: sum(each.lengths) or None for name, each in splits.items()}
    skip = ", on_error='skip'" * bool(report["damaged"])
    report["code"] = (
        f"import feedline as fl\n\nds = fl.read_tfds({folder!r}, {split!r}{skip})\nprint(ds.spec)"
    )
    return report, ds.show


def _feature(census: Census, name: str, content: Content | None) -> Report:
    spec, tally = census.schema.features[name].spec, census.tally(name)
    facts: Report = {"spec": str(spec), "present": census.present(name)}
    seen = census.survey.features.get(name)
    if seen and (seen.is_list or not spec.is_static):
        facts["steps" if seen.is_list else "lengths"] = list(
            seen.steps if seen.is_list else seen.lengths or (0, 0)
        )
    if tally.low is not None:
        # By way of text, or a float32's 0.1 would come out as 0.10000000149.
        ends = [float(str(end)) if end.dtype.kind == "f" else end.item() for end in (tally.low, tally.high)]
        facts["sizes" if spec.is_bytes else "range"] = ends
    if tally.not_finite:
        facts["not_finite"] = tally.not_finite
    return facts | (_described(content) if content else {})


def _described(content: Content) -> Report:
    return {"content": content.kind, "description": str(content)}


def _warnings(census: Census, damage: list[fl.DataError]) -> list[str]:
    found = [
        f"{name!r} is left out, as its type differs between records: "
        + ", ".join(f"{kind} in {count:,}" for kind, count in seen.kinds.most_common())
        for name, seen in census.survey.features.items()
        if len(seen.kinds) > 1
    ]
    if stranger := census.stranger:
        where = f"record {stranger.record} of {shown(stranger.path or '')}"
        found.append(f"{where} is not an Example or a SequenceExample, so these are read as plain bytes.")
    if damage:
        found.append(
            f"damage in {counted(len(damage), 'place')} is left out, and `feedline verify` lists it. "
            f"The first: {damage[0]}"
        )
    return found


def _code(names: list[str], census: Census, found: dict[str, Content | None], skip: bool) -> str:
    schema = census.schema
    arguments = [repr(names[0]) if len(names) == 1 else "[\n" + "".join(f"    {n!r},\n" for n in names) + "]"]
    arguments += [schema.as_arguments()] if schema.survey and schema.features else []
    arguments += ["on_error='skip'"] * skip
    lines = ["import feedline as fl", ""]
    reader = f"ds = fl.{'read_tfrecords' if schema.features else 'read_records'}({', '.join(arguments)})"
    steps = [f"    example[{name!r}] = {each.code}" for name, each in found.items() if each and each.code]
    if steps and schema.names == {name: name for name in found}:
        lines += ["def decode(example):", *steps, "    return example", "", reader, "ds = ds.map(decode)"]
    else:
        lines.append(reader)
    return "\n".join([*lines, "print(ds.spec)"])


def _sheet(census: Census, found: dict[str, Content | None]) -> Sheet:
    columns, specs = dict(census.first), census.schema.specs
    for name, content in found.items():
        if content and content.images:
            image = content.images[0]
            columns[name], specs[name] = (
                list(content.images),
                fl.Spec(image.dtype, [None, None, image.shape[-1]]),
            )
    rows = zip(*columns.values(), strict=True)
    return contact_sheet([dict(zip(columns, row, strict=True)) for row in rows], specs)


def _show(report: Report) -> None:
    records = report["records"]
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
    for warning in report["warnings"]:
        say()
        terminal.labelled("warning", DOUBT, warning)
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
