"""Assignments to one array copy it once, and copy each window straight from where it lies."""

from collections.abc import Callable
from dataclasses import replace

from feedline.graph.node import Node
from feedline.ops.window.axes import TAKE
from feedline.ops.window.op import Window
from feedline.ops.window.pasting import Paste

_MOST_PIECES = 256  # Joining takes time for each piece that is there already.


def paste_from_the_source(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    """A crop, or a value that is broadcast, is never written out by itself."""
    if not isinstance(node.op, Paste) or len(node.op.pieces) > 2:
        return None
    pieces = []
    inputs: list[Node] = []
    for piece, (source, target) in zip(node.op.pieces, node.op.split(node.inputs), strict=True):
        if piece.source is None and _has_long_runs(window := source[0].op):
            source = source[0].inputs
            piece = piece._replace(source=window, source_inputs=len(source))
        pieces.append(piece)
        inputs += (*source, *target)
    if tuple(pieces) == node.op.pieces:
        return None
    return replace(node, op=replace(node.op, pieces=tuple(pieces)), inputs=tuple(inputs))


def join_pastes(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    if not isinstance(node.op, Paste) or node.op.pieces[0].source or is_shared(canvas := node.inputs[0]):
        return None
    if not isinstance(canvas.op, Paste) or len(canvas.op.pieces) >= _MOST_PIECES:
        return None
    joined = replace(node.op, pieces=canvas.op.pieces + node.op.pieces[1:])
    return replace(node, op=joined, inputs=canvas.inputs + node.inputs[1:])


def _has_long_runs(window: object) -> bool:
    """A window's own kernels are the quicker way to flip, transpose, pad or look up."""
    if not isinstance(window, Window) or window.table or window.fill or window.spec.is_nested:
        return False
    sources = [axis.source for axis in window.axes if axis.source is not None]
    steps = [step for axis in window.axes for step in axis.steps]
    return sources == sorted(set(sources)) and all(step.kind == TAKE for step in steps)
