"""An image and its mask that were moved by different random draws, so that they no longer line up."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import feedline as fl
from feedline.core import dim, tree
from feedline.graph.function import Graph
from feedline.graph.node import Input, Node, Pick
from feedline.graph.program import Program
from feedline.ops.branching import Switch
from feedline.ops.image.decoding import DecodeMask
from feedline.ops.image.mosaic import Mosaic
from feedline.ops.image.per_image import PerImage
from feedline.ops.image.resizing import Resize
from feedline.ops.image.warp import Warp
from feedline.ops.window.op import Window

_MASK = re.compile(r"mask(?!ed)|seg|label|annotation|trimap|depth", re.IGNORECASE)
_ADVICE = (
    "Move them together, with one draw:\n"
    "  scene = fl.image.random_flip(fl.image.Scene(image, masks=mask))\n"
    "  image, mask = scene.image, scene.masks"
)


class _History(NamedTuple):
    """For a picture, what moved it. For a number, such as the corner of a crop, what it was drawn from."""

    draws: frozenset[Node] = frozenset()
    moves: frozenset[Node] = frozenset()
    is_picture: bool = False  # It has rows and columns, and comes from the data.
    is_mask: bool = False


def unpaired_draws(ds: fl.Dataset) -> tuple[list[fl.FeedlineError], list[fl.FeedlineError]]:
    """The problems, and the doubts: where one of the two has a draw more, as a deliberate shift would."""
    graphs = [graph for stage in ds.stage.walk() if isinstance(graph := getattr(stage, "graph", None), Graph)]
    problems: dict[Node, fl.FeedlineError] = {}
    doubts: dict[Node, fl.FeedlineError] = {}
    for graph in graphs:
        if not any(set(graph.whole.nodes) < set(longer.whole.nodes) for longer in graphs):
            for is_sure, draw, finding in _findings(graph):
                (problems if is_sure else doubts).setdefault(draw, finding)
    return list(problems.values()), list(doubts.values())


def _findings(graph: Graph) -> Iterator[tuple[bool, Node, fl.FeedlineError]]:
    histories = _histories(graph.whole, None)
    named = tree.named_leaves(graph.results)
    pictures = {name: node for name, node in named if histories[node].is_picture and node.spec.rank >= 2}
    masks = {name: node for name, node in pictures.items() if _is_mask(name, node, histories[node])}
    images = {name: node for name, node in pictures.items() if name not in masks and node.spec.rank >= 3}
    for name, mask in masks.items():
        own = histories[mask].draws
        others = {other: histories[node].draws for other, node in images.items() if _may_cover(mask, node)}
        if others and own not in others.values():
            other = min(others, key=lambda each: len(others[each] ^ own))
            draw = min(own - others[other] or others[other] - own, key=lambda node: node.serial)
            problem = f"{other!r} and {name!r} are moved by different random draws, so they do not line up."
            is_sure = bool(own - others[other] and others[other] - own)
            yield is_sure, draw, fl.FeedlineError(problem, _ADVICE, origin=draw.origin)


def _histories(program: Program, given: Sequence[_History] | None) -> dict[Node, Any]:
    """Of each node. `given` are those of a branch's inputs."""
    found: dict[Node, Any] = {}
    for node in program.nodes:
        inputs = [found[each] for each in node.inputs]
        if isinstance(node.op, Input) and given is not None:
            found[node] = given[node.op.slot]  # type: ignore[call-overload]
        elif isinstance(node.op, Input):
            found[node] = _History(is_picture=node.spec.is_bytes or node.spec.rank > 0)
        elif isinstance(node.op, Switch):
            branches = [
                list(map(_histories(each, inputs[1:]).get, each.outputs)) for each in node.op.programs
            ]
            found[node] = [_joined([inputs[0], *choices]) for choices in zip(*branches, strict=True)]
        elif isinstance(node.op, Pick) and isinstance(inputs[0], list):
            found[node] = inputs[0][node.op.index]
        else:
            found[node] = _history(node, inputs)
    return found


def _history(node: Node, inputs: list[_History]) -> _History:
    op = node.op
    if any(map(_is_random_key, node.inputs)):
        return _History(_joined(inputs).draws | {node})
    if not (node.spec.rank or node.spec.is_bytes) or not any(each.is_picture for each in inputs):
        return _History(frozenset().union(*(each.draws for each in inputs)))
    if isinstance(op, Window):
        inputs = [each for at, each in enumerate(inputs) if not op.fill or at != op.fill.index]
    history = _joined(inputs)
    may_warp = isinstance(op, PerImage) and op.verb == "rand_augment"
    if may_warp or isinstance(op, Window | Resize | Warp | Mosaic):
        draws = history.draws.union(*(each.draws for each in inputs))
        return history._replace(draws=draws, moves=history.moves | {node})
    return history._replace(is_mask=True) if isinstance(op, DecodeMask) else history


def _is_random_key(node: Node) -> bool:
    return isinstance(node.op, Input) and node.spec == "uint64[]" and not node.feature


def _joined(inputs: Sequence[Any]) -> _History:
    """Of a result that is made of these. Numbers move it only if they choose among pictures that differ."""
    pictures = [each for each in inputs if each.is_picture]
    counted = inputs if len({each.moves for each in pictures}) != 1 else pictures
    return _History(
        frozenset().union(*(each.draws for each in counted)),
        frozenset().union(*(each.moves for each in pictures)),
        bool(pictures),
        bool(pictures) and all(each.is_mask for each in pictures),
    )


def _is_mask(name: str, node: Node, history: _History) -> bool:
    """By how it was decoded, its name, or its having no colours and no fractions."""
    is_flat = node.spec.rank == 2 or node.spec.shape[-1] == 1
    is_named = bool(_MASK.search(name.rpartition("/")[2]))
    return history.is_mask or is_named or (is_flat and node.spec.dtype.kind in "biu")


def _may_cover(mask: Node, image: Node) -> bool:
    """Whether their heights and widths may be the same, with the channels first, last or left out."""
    return any(
        all(
            dim.equal(a, b) is not False and not (isinstance(a, int) and a <= 4)
            for a, b in zip(own, other, strict=True)
        )
        for own in (mask.spec.shape[-2:], mask.spec.shape[-3:-1])
        for other in (image.spec.shape[-2:], image.spec.shape[-3:-1])
        if len(own) == 2
    )
