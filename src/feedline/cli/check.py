"""`feedline check`: a pipeline's plan, and what is wrong with the data that comes out of it."""

import contextlib
import time

import typer

import feedline as fl
from feedline.cli import terminal
from feedline.cli.checks.draws import unpaired_draws
from feedline.cli.checks.labels import sorted_labels
from feedline.cli.checks.scrambling import scrambled_images
from feedline.cli.checks.values import odd_values
from feedline.cli.target import Target, load
from feedline.cli.terminal import BAD, DOUBT, GOOD, say
from feedline.core import tree
from feedline.core.text import counted
from feedline.core.tree import Tree
from feedline.runtime.iterator import peek

_EXAMPLES = 256
_SECONDS = 5.0  # Or as many as come in this time, after the first.


def check(target: Target) -> None:
    """Print each stage's spec, and look for mistakes in the data."""
    ds = load(target)
    terminal.paragraph(ds.explain())
    say()
    with terminal.progress("Checking"):
        elements = _first_elements(ds)
        problems, warnings = unpaired_draws(ds)
        problems += scrambled_images(ds)
        warnings += [*sorted_labels(ds), *odd_values(ds, elements)]
    for label, style, findings in (("problem", BAD, problems), ("warning", DOUBT, warnings)):
        for finding in findings:
            terminal.labelled(label, style, finding)
            say()
    count = len(elements)
    ran = f"{count:,} batch{'es' * (count > 1)}" if ds.stage.batches else counted(count, "element")
    found = " and ".join(
        counted(len(each), noun) for each, noun in ((problems, "problem"), (warnings, "warning")) if each
    )
    say((f"Ran {ran}: {found or 'no problems found'}.", BAD if problems else DOUBT if warnings else GOOD))
    if problems:
        raise typer.Exit(1)


def _first_elements(ds: fl.Dataset) -> list[Tree]:
    elements: list[Tree] = []
    examples, deadline = 0, None
    with contextlib.closing(peek(ds.stage, ds.options)) as stream:
        for element in stream:
            elements.append(element)
            leaves = zip(tree.leaves(element), tree.leaves(ds.spec), strict=True)
            examples += next((len(leaf) for leaf, spec in leaves if ds.stage.batches and spec.rank), 1)
            deadline = deadline or time.monotonic() + _SECONDS
            if examples >= _EXAMPLES or time.monotonic() > deadline:
                break
    if not elements:
        advice = "Look for a filter that keeps nothing, or drop_remainder with fewer elements than one batch."
        raise fl.DataError("the dataset has no elements.", advice, origin=ds.stage.origin)
    return elements
