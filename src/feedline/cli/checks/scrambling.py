"""Images that were given the right size in the wrong layout, which no shape check can see."""

import ast
import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import feedline as fl
from feedline.cli import layout
from feedline.cli.layout import Layout
from feedline.core import tree
from feedline.core.column import DenseColumn
from feedline.core.origin import Origin
from feedline.core.ragged import to_values
from feedline.dataset.stages.mapping import Map
from feedline.dataset.stages.python import Python
from feedline.graph.node import Input, Node
from feedline.graph.program import Program
from feedline.ops.numpy.reshaping import Reshape
from feedline.runtime.iterator import peek, results
from feedline.runtime.run import Run
from feedline.runtime.stage import Stage


class _Verdict(NamedTuple):
    claimed: Layout
    reorder: bool
    turn: bool
    times: float


def scrambled_images(ds: fl.Dataset) -> Iterator[fl.FeedlineError]:
    """Look at each image where it gets its shape, as whatever follows blurs the evidence."""
    seen: set[Node] = set()
    blamed: set[Stage] = set()
    for stage in dict.fromkeys(ds.stage.walk()):
        if blamed.intersection(stage.walk()):
            continue
        found = []
        if isinstance(stage, Map):
            for node in stage.graph.whole.nodes:
                if node not in seen and _shapes_an_image(node):
                    seen.add(node)
                    if verdict := _judge(_values(node, stage.branches[0], ds)):
                        found.append(_of_reshape(verdict, node))
        elif not stage.inputs or isinstance(stage, Python):
            for leaf, (name, spec) in enumerate(tree.named_leaves(stage.spec)):
                values = (tree.leaves(each)[leaf] for each in peek(stage, ds.options))
                if _may_be_image(spec) and (verdict := _judge(values)):
                    found.append(_of_stage(verdict, name, spec, stage))
        if found:
            blamed.add(stage)
        yield from found


def _may_be_image(spec: fl.Spec) -> bool:
    return spec.rank >= 3 and spec.dtype.kind in "iuf" and not spec.is_nested


def _shapes_an_image(node: Node) -> bool:
    """A reshape that keeps an image's channels where they are only regroups it, as into patches."""
    if not isinstance(node.op, Reshape) or not _may_be_image(node.spec):
        return False
    before, after = node.inputs[0].spec.shape, node.spec.shape
    return (
        len(before) < 3 or (before[-1] != after[-1] and before[-3:] != after[-3:]) or before[-1] not in (3, 4)
    )


def _values(node: Node, source: Stage, ds: fl.Dataset) -> Iterator[np.ndarray]:
    """What one node of a traced function comes to, for each element of `source`."""
    program = Program([node])
    slots: list[Any] = [each.op.slot for each in program.inputs if isinstance(each.op, Input)]
    chunks = results(source, Run(ds.options, 0, peeking=True), lambda chunk: chunk)
    for number, chunk in enumerate(itertools.islice(chunks, 4 * layout.SAMPLE)):
        keys = DenseColumn(np.full(chunk.rows, number, np.uint64))
        # If the pipeline does not skip this record, running it says so.
        with contextlib.suppress(fl.DataError):
            [column] = program.run(chunk.rows, [chunk.columns.get(slot, keys) for slot in slots])
            yield from to_values(column, node.spec)


def _judge(arrays: Iterable[np.ndarray]) -> _Verdict | None:
    images = (
        (image, claimed)
        for array in itertools.islice(arrays, layout.SAMPLE)
        if (claimed := Layout.of(array.shape))
        for image in array.reshape(-1, claimed.size)
    )
    if not (sample := list(itertools.islice(images, layout.SAMPLE))):
        return None

    @functools.cache
    def changed(reorder: bool, turn: bool) -> layout.Sample:
        return [(image, claimed.changed(reorder, turn)) for image, claimed in sample]

    ways = [(True, False), (False, True), (True, True)]
    times = {way: layout.times_rougher(sample, changed(*way)) for way in ways}
    best = max(ways, key=times.__getitem__)
    if times[best] > layout.CLEARLY and layout.is_picture(changed(*best)):
        return _Verdict(sample[0][1], *best, times[best])
    return None


def _of_reshape(verdict: _Verdict, node: Node) -> fl.FeedlineError:
    sizes = _as_written(node.origin, node.spec.rank) or _as_known(node.spec)
    reshape, transpose = _remedy(verdict, sizes)
    advice = f"Instead of:  reshape({', '.join(sizes)})\nwrite:       {reshape}{transpose}"
    if verdict.reorder and verdict.claimed.planar:
        advice += f"\nOr, if a transpose to channels last follows, drop that and write {reshape} alone."
    problem = f"this reshape scrambles {repr(node.feature) if node.feature else 'the image'}: {_why(verdict)}"
    return fl.FeedlineError(problem, advice, origin=node.origin)


def _of_stage(verdict: _Verdict, name: str, spec: fl.Spec, stage: Stage) -> fl.FeedlineError:
    advice = f"Where it gets its shape, write:  {''.join(_remedy(verdict, _as_known(spec)))}"
    problem = f"{stage.name} gives {name!r} scrambled, as {spec}: {_why(verdict)}"
    return fl.FeedlineError(problem, advice, origin=stage.origin)


def _why(verdict: _Verdict) -> str:
    orders = ["pixel by pixel (channels last)", "channel by channel (channels first)"]
    faults = [f"it is stored {orders[not verdict.claimed.planar]}"] * verdict.reorder
    faults += ["its height and width are exchanged"] * verdict.turn
    evidence = f"Neighbouring pixels differ {verdict.times:.1f} times as much as in the right layout."
    return f"{', and '.join(faults)}.\n{evidence}"


def _remedy(verdict: _Verdict, sizes: list[str]) -> tuple[str, str]:
    """The right reshape, and the transpose that then puts the channels where the wrong one had them."""
    *outer, first, middle, last = sizes
    channels, sides = (first, [middle, last]) if verdict.claimed.planar else (last, [first, middle])
    sides = sides[::-1] if verdict.turn else sides
    planar = verdict.claimed.planar != verdict.reorder
    stored = [channels, *sides] if planar else [*sides, channels]
    axes = (*range(len(outer)), *(len(outer) + axis for axis in ((1, 2, 0) if planar else (2, 0, 1))))
    return f"reshape({', '.join(outer + stored)})", f".transpose{axes}" * verdict.reorder


def _as_known(spec: fl.Spec) -> list[str]:
    return [
        "-1" if spec.rank > 3 and not axis and isinstance(size, fl.Dim) else str(size)
        for axis, size in enumerate(spec.shape)
    ]


def _as_written(origin: Origin, rank: int) -> list[str] | None:
    """The sizes in the user's own words, if the line has one reshape that spells them out."""
    try:
        nodes = list(ast.walk(ast.parse(origin.code)))
    except SyntaxError:  # It is part of a longer statement.
        return None
    calls = [
        n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "attr", "") == "reshape" and n.args
    ]
    if len(calls) != 1:
        return None
    sizes = getattr(calls[0].args[-1], "elts", calls[0].args)
    if len(sizes) != rank or any(isinstance(size, ast.Starred) for size in sizes):
        return None
    return [ast.get_source_segment(origin.code, size) or "" for size in sizes]
