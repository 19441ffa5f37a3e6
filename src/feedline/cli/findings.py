"""What `inspect` finds out about the files of a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import feedline as fl
from feedline.cli import contents
from feedline.cli.calls import Call, TfdsCall
from feedline.cli.census import Census, PayloadCensus
from feedline.cli.contents import Content
from feedline.cli.files import chunks, notes_of, shown
from feedline.cli.request import advice_of, refusal_of
from feedline.core import tree
from feedline.core.text import counted, listing
from feedline.dataset.sheet import Sheet, contact_sheet
from feedline.formats.tfrecord import sidecar

Report = dict[str, Any]  # What --json prints.


@dataclass
class Findings:
    report: Report
    sheet: Callable[[], Sheet]
    images: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # By feature: its first, if they are.
    unsampled: Sequence[str] = ()  # Features that records were refused for, as the spec lacks them.


@dataclass
class _Damage:
    places: int = 0
    first: fl.DataError | None = None
    features: set[str] = field(default_factory=set)

    def add(self, error: fl.DataError) -> None:
        self.places, self.first = self.places + 1, self.first or error
        self.features |= {str(error.feature)} if error.feature else set()


def findings_of(call: Call) -> Findings:
    if isinstance(call, TfdsCall):
        return _of_tfds(call)
    if call.is_of_records:
        return _of_payloads(call)
    found = _of_elements(call)
    if found.report["damaged"] and (thorough := call.thorough()) is not call:
        again = _of_elements(thorough)  # Records may only have differed from the sample.
        return again if again.report["damaged"] < found.report["damaged"] else found
    if found.unsampled and "features" in call.parameters and "features" not in call.arguments:
        # Those records are whole, so the printed call must not skip them.
        again = _of_elements(call.given(features=list(found.report["features"])))
        again.report["warnings"].append(
            f"these are left out, as the first records lack them: {listing(found.unsampled)}.\n"
            "To read one, declare it among the features, as fl.Feature(spec, default=...)."
        )
        return again if again.report["damaged"] < found.report["damaged"] else found
    return found


def _of_elements(whole: Call) -> Findings:
    call, damage = whole.readable(), _Damage()
    census = Census(chunks(call, "Reading", damage.add), call.dataset.spec)
    found, steps = _findings(call, census, damage, call.dataset.class_names)
    for name, note in notes_of(call).items():
        found.report["features"].get(name, {}).setdefault("description", note)
    found.report["warnings"] += map(refusal_of, whole.refusals())
    found.report["code"] = _skipping(call, found.report).code(steps=steps)
    return replace(found, unsampled=sorted(damage.features - census.specs.keys()))


def _of_payloads(call: Call) -> Findings:
    damage = _Damage()
    census = PayloadCensus(chunks(call, "Reading", damage.add), sidecar.schema_of(call.files))
    (found, steps), schema = _findings(call, census, damage, None), census.schema
    report = found.report
    report["warnings"] += [
        f"{name!r} is left out, as its type differs between records: "
        + ", ".join(f"{kind} in {count:,}" for kind, count in seen.kinds.most_common())
        for name, seen in census.survey.features.items()
        if len(seen.kinds) > 1
    ]
    if stranger := census.stranger:
        where, tally = f"record {stranger.record} of {shown(stranger.path or '')}", census.payloads
        report["warnings"].append(
            f"{where} is not an Example or a SequenceExample, so these are read as plain bytes."
        )
        content = contents.of_strings("record", tally.strings, tally.low == tally.high)
        sizes = [int(tally.low), int(tally.high)]
        report["payloads"] = {"spec": "bytes[]", "sizes": sizes, **_described(content)}
    of_examples = fl.read_tfrecords if call.function is fl.read_records else call.function
    call = replace(call, function=of_examples if schema.features else fl.read_records)
    report["code"] = _skipping(call, report).code(
        schema.as_arguments() if schema.survey and schema.features else "",
        steps if schema.names == {name: name for name in census.specs} else (),
    )
    return found


def _of_tfds(call: TfdsCall) -> Findings:
    """The records as they are stored or, if the shards are absent, what the metadata says of them."""
    ds = (split := call.of_one_split()).dataset
    if call.records:
        found = replace(_of_payloads(call), sheet=ds.show)
    else:
        specs = tree.named_leaves(ds.spec)
        found = Findings({"records": 0, "files": 0, "bytes": 0, "damaged": 0, "warnings": []}, ds.show)
        found.report["features"] = {name: {"spec": str(spec)} for name, spec in specs}
    found.report["warnings"] += [call.absence.problem] if call.absence else []
    found.report["splits"] = {name: sum(each.lengths) or None for name, each in call.splits.items()}
    found.report["code"] = _skipping(split, found.report).code()
    return found


def _findings(call: Call, census: Census, damage: _Damage, classes: Any) -> tuple[Findings, list[str]]:
    """Those that any records have, and the lines of code that decode an `example`."""
    if damage.first and not census.records:
        raise damage.first
    found = {name: content for name in census.specs if (content := census.content(name))}
    report: Report = {
        "records": census.records,
        "files": len(call.files.paths),
        "bytes": sum(max(int(size), 0) for size in call.files.sizes),
        "damaged": damage.places,
        "features": {name: _feature(census, name, found.get(name)) for name in census.specs},
        "warnings": [],
    }
    if first := damage.first:
        first.advice = advice_of(first)
        report["warnings"].append(
            f"damage in {counted(damage.places, 'place')} is left out, and `feedline verify` lists it. "
            f"The first: {first}"
        )
    images = {name: content.images or census.tally(name).strings for name, content in found.items()}
    steps = [f"{census.code(name)} = {content.code}" for name, content in found.items() if content.code]
    return Findings(report, lambda: _sheet(census, found, classes), images), steps


def _skipping(call: Call, report: Report) -> Call:
    return call.given(on_error="skip") if report["damaged"] else call


def _feature(census: Census, name: str, content: Content | None) -> Report:
    spec, tally = census.specs[name], census.tally(name)
    facts: Report = {"spec": str(spec), **census.extent(name)}
    if tally.low is not None:
        # By way of text, or a float32's 0.1 would come out as 0.10000000149.
        ends = [float(str(end)) if end.dtype.kind == "f" else end.item() for end in (tally.low, tally.high)]
        facts["sizes" if spec.is_bytes else "range"] = ends
    if tally.not_finite:
        facts["not_finite"] = tally.not_finite
    return facts | (_described(content) if content else {})


def _described(content: Content) -> Report:
    return {"content": content.kind, "description": str(content)}


def _sheet(census: Census, found: dict[str, Content], classes: Any) -> Sheet:
    columns, specs = dict(census.first), dict(census.specs)
    for name, content in found.items():
        if content.images:
            columns[name], image = list(content.images), content.images[0]
            specs[name] = fl.Spec(image.dtype, [None, None, image.shape[-1]])
    rows = zip(*columns.values(), strict=True)
    return contact_sheet([dict(zip(columns, row, strict=True)) for row in rows], specs, classes)
