"""The rewrites that make several ops one pass. Each gives the very same values, and the same errors."""

from collections.abc import Callable
from dataclasses import replace

from feedline.graph.node import Node
from feedline.graph.program import Program
from feedline.ops import one_hot
from feedline.ops.branching import Switch
from feedline.ops.fusion import moves, pastes, tables
from feedline.ops.image import fusion as images


def optimized(program: Program) -> Program:
    """The same results from the same `inputs`, after every rewrite that applies."""
    for rules in PASSES:
        program = program.rewritten(rules)
    return program


def optimize_branches(node: Node, is_shared: Callable[[Node], bool]) -> Node | None:
    if not isinstance(node.op, Switch) or node.op.optimized:
        return None
    programs = tuple(map(optimized, node.op.programs))
    return replace(node, op=Switch(programs, node.op.specs, optimized=True))


# Within a pass, the first rule that matches wins. A later pass sees what the earlier made of the whole.
PASSES = (
    (
        optimize_branches,
        moves.join_windows,
        moves.split_axes,
        tables.look_up,
        one_hot.cast_one_hot,
        one_hot.multi_hot,
    ),
    (
        images.resize_a_crop_in_place,
        images.crop_frames_as_they_come,
        images.decode_only_the_box,
        images.resize_into_the_window,
        images.make_only_what_is_warped,
    ),
    (pastes.paste_from_the_source, pastes.join_pastes, moves.read_in_place),
)
