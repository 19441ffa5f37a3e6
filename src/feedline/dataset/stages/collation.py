"""The ways to make one batch of several elements: stacked, padded or ragged."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.core import arguments, buffers, tree
from feedline.core.batching import group
from feedline.core.chunk import Chunk
from feedline.core.column import Column, DenseColumn, copy_runs, nest
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, DataError, ShapeError
from feedline.core.spec import VARIES, Spec
from feedline.core.text import did_you_mean, listing
from feedline.core.tree import Tree
from feedline.dataset.stages.unstackable import cannot_batch
from feedline.ops.numpy.padding import fill_value, pad_groups


class Grouping(NamedTuple):
    """How rows make up batches."""

    counts: np.ndarray  # The rows in each.
    real: np.ndarray | None = None  # For each row, False if it is padding or a stand-in.
    longest: Mapping[Any, np.ndarray] = {}  # By (leaf, axis), where batches have rows on other ranks too.


Collate: TypeAlias = Callable[[Column, Grouping], Column]  # Makes one leaf of the batches.


class Leaf:
    """One leaf of a batch: its spec, the leaf of the element that it is made from, and how."""

    def __init__(self, spec: Spec, source: int | None, collate: Collate) -> None:
        self.spec, self.source, self.collate = spec, source, collate


class Collation:
    """A tree of `Leaf`s, and what they need and give."""

    def __init__(
        self,
        leaves: Tree,
        shared_sizes: Sequence[tuple[int, int]] = (),
        fills: str = "",
        mask_key: str | None = None,
    ) -> None:
        self._tree, self.mask_key = leaves, mask_key
        self.fills = fills  # What it pads with, as text: a saved state must agree on it.
        self._leaves: list[Leaf] = tree.leaves(leaves)
        self._names = tree.names(leaves) if isinstance(leaves, dict) else [None] * len(self._leaves)
        self.spec = tree.map_leaves(lambda leaf: leaf.spec, leaves)
        self.shared_sizes = shared_sizes  # The axes of leaves that are padded to a batch's longest.

    def masked(self, key: str, blanks: Mapping[str, int]) -> "Collation":
        """With a leaf more, which tells real rows from padding.

        There, the leaves in `blanks` have that value.
        """
        batch = self._leaves[0].spec.shape[0] if self._leaves else Dim()
        mask = Leaf(Spec("bool", [batch]), None, _mask)
        leaves = with_key(self._tree, key, mask, "pad_remainder", "mask_key")
        for name, value in blanks.items():
            leaf = leaves[name]
            leaves[name] = Leaf(leaf.spec, leaf.source, functools.partial(_blanked, leaf.collate, value))
        return Collation(leaves, self.shared_sizes, self.fills, key)

    def needs(self, leaves: frozenset[int]) -> frozenset[int]:
        return frozenset(source for leaf in leaves if (source := self._leaves[leaf].source) is not None)

    def __call__(self, chunk: Chunk, leaves: frozenset[int], rows: Grouping) -> Chunk:
        columns = {}
        for number in leaves:
            leaf = self._leaves[number]
            try:
                columns[number] = leaf.collate(chunk.columns.get(leaf.source), rows)  # type: ignore[arg-type]
            except DataError as error:
                error.feature = error.feature or self._names[number]
                raise chunk.places.locate(error) from None
        places = chunk.places.take(rows.counts.cumsum() - rows.counts)
        places.batched = True
        return Chunk(columns, places)


def stacked(specs: Tree, batch: Size, size: int) -> Collation:
    for name, spec in tree.named_leaves(specs):
        if any(isinstance(length, Dim) for length in spec.outer):
            raise cannot_batch(name, spec, size)
    leaves = (_stacked_leaf(number, spec, batch) for number, spec in enumerate(tree.leaves(specs)))
    return Collation(tree.like(specs, leaves))


def ragged(specs: Tree, batch: Size) -> Collation:
    def leaf(number: int, spec: Spec) -> Leaf:
        if spec.is_static:
            return _stacked_leaf(number, spec, batch)
        return Leaf(spec.nested_in(batch), number, _nest)

    return Collation(tree.like(specs, (leaf(*each) for each in enumerate(tree.leaves(specs)))))


def padded(
    specs: Tree, batch: Size, shapes: Tree, fill: Tree, lengths_key: str | None, side: str = "right"
) -> Collation:
    is_left = arguments.choice("side", side, ("right", "left")) == "left"
    shared: list[tuple[int, int]] = []
    longest: dict[Size, Dim] = {}

    def padded_size(size: Size, wanted: int | None) -> Size:
        if wanted is not None or isinstance(size, int):
            return size if wanted is None else wanted
        fresh = Dim(size.name if size.symbol and size != VARIES else "?")
        return fresh if size == VARIES else longest.setdefault(size, fresh)

    def leaf(number: int, name: str, spec: Spec, shape: Any, value: Any) -> Leaf:
        shape = _target_shape(name, spec, shape)
        result = Spec(spec.dtype, [batch, *map(padded_size, spec.shape, shape)])
        if result.shape[1:] == spec.shape:
            return Leaf(result, number, _stack)
        try:
            value = fill_value(0 if value is None else value, spec)
        except ArgumentError as error:
            if isinstance(specs, dict):
                error.advice += f"\nOr give each leaf its own: fill={{{name!r}: ...}}"
            raise
        if is_left and spec.is_nested:
            raise ShapeError(
                f"cannot pad {name!r} on the left: {spec} has ragged rows.", "Pad it in a map first."
            )
        shared.extend((number, axis) for axis, size in enumerate(result.shape[1:]) if isinstance(size, Dim))
        return Leaf(result, number, functools.partial(_pad, number, spec, shape, value, is_left))

    flat = tree.leaves(specs)
    given = _per_leaf("shapes", shapes, specs), fills_of(fill, specs)
    leaves = tree.like(specs, map(leaf, range(len(flat)), tree.names(specs), flat, *given))
    if lengths_key is not None:
        leaves = with_key(leaves, lengths_key, _lengths(specs, batch), "lengths_key", "lengths_key")
    fills = str([0 if each is None else np.asarray(each).tolist() for each in given[1]])
    return Collation(leaves, shared, fills + " on the left" * is_left)


def fills_of(fill: Tree, specs: Tree) -> list[Any]:
    """What to pad each leaf with, or None where a tree of fills leaves it out."""
    if not isinstance(fill, dict | tuple):
        fill = arguments.scalar("fill", fill)
        # One number for all leaves is not meant for the strings, nor one string for the numbers.
        meant = [spec.rank and spec.is_bytes == isinstance(fill, bytes | str) for spec in tree.leaves(specs)]
        fill = tree.like(specs, [fill if each or not any(meant) else 0 for each in meant])
    return _per_leaf("fill", fill, specs)


def with_key(element: Tree, key: Any, value: Any, feature: str, argument: str) -> Tree:
    """`element`, which must be a dict or a named tuple, as a dict with one key more."""
    element = element._asdict() if hasattr(element, "_asdict") else element
    if not isinstance(element, dict):
        advice = "Name the parts first: ds.map(lambda x: {'x': x}), or {'image': x[0], 'label': x[1]}"
        raise ShapeError(f"{feature} adds the key {key!r}, so the elements must be dicts.", advice)
    if not isinstance(key, str) or key in element:
        raise ArgumentError(f"{argument} must be a name that the element lacks, not {key!r}.")
    return {**element, key: value}


def _stacked_leaf(number: int, spec: Spec, batch: Size) -> Leaf:
    return Leaf(spec.with_outer([batch, *spec.outer]), number, _stack)


def _stack(column: Column, rows: Grouping) -> Column:
    return group(column, rows.counts)


def _nest(column: Column, rows: Grouping) -> Column:
    return group(nest(column), rows.counts)


def _pad(
    number: int, spec: Spec, shape: Any, fill: np.ndarray, is_left: bool, column: Column, rows: Grouping
) -> Column:
    sizes = [rows.longest.get((number, axis), size) for axis, size in enumerate(shape)]
    batches = pad_groups(column, spec, rows.counts, sizes, fill)
    return _rotated(batches, rows.counts, column.shapes[:, 0]) if is_left else batches


def _rotated(batches: Column, counts: np.ndarray, lengths: np.ndarray) -> Column:
    """With the padding of each row's first axis moved from its end to its start."""
    shapes, flat = batches.shapes.repeat(counts, 0), batches.values.reshape(-1)
    sizes, used = shapes[:, 1:].prod(axis=1), lengths * shapes[:, 2:].prod(axis=1)
    starts, out = sizes.cumsum() - sizes, buffers.empty(flat.size, flat.dtype)
    copy_runs(out, starts + sizes - used, flat, starts, used)
    copy_runs(out, starts, flat, starts + used, sizes - used)
    return replace(batches, values=out.reshape(batches.values.shape))


def _length(column: Column, rows: Grouping) -> Column:
    return group(DenseColumn(column.shapes[:, 0].copy()), rows.counts)


def _mask(column: Column, rows: Grouping) -> Column:
    assert rows.real is not None
    return group(DenseColumn(rows.real), rows.counts)


def _blanked(collate: Collate, value: int, column: Column, rows: Grouping) -> Column:
    if rows.real is not None and not rows.real.all():
        packed = column.packed()
        column = replace(packed, values=np.where(rows.real.repeat(packed.sizes), packed.values, value))
    return collate(column, rows)


def _lengths(specs: Tree, batch: Size) -> Tree:
    """The length before padding: one leaf if the elements have one length, else a dict with each one's."""
    named = enumerate(tree.named_leaves(specs))
    lengths = [(number, name, spec.shape[0]) for number, (name, spec) in named if spec.rank]
    found = [each for each in lengths if isinstance(each[2], Dim)] or lengths
    if not found:
        raise ShapeError(f"lengths_key has no length to give: {specs} holds only scalars.")
    leaves = {name: Leaf(Spec("int64", [batch]), number, _length) for number, name, _ in found}
    return leaves[found[0][1]] if len({size for *_, size in found}) == 1 else leaves


def _per_leaf(argument: str, given: Tree, specs: Tree) -> list[Any]:
    """What `given` holds for each leaf of `specs`. A dict may leave keys out: they get None."""
    if isinstance(specs, Spec) and not isinstance(given, dict):
        return [given]
    if given is None:
        return [None] * len(tree.leaves(specs))
    if hasattr(specs, "_asdict") and isinstance(given, dict):
        given = [*map(given.get, specs._fields)] if given.keys() <= set(specs._fields) else given
    if isinstance(specs, dict) and isinstance(given, dict):
        if unknown := [key for key in given if key not in specs]:
            hint = did_you_mean(unknown[0], specs)
            raise ArgumentError(f"{argument} names {listing(unknown)}, which the element lacks.{hint}")
        return [each for key in sorted(specs) for each in _per_leaf(argument, given.get(key), specs[key])]
    if isinstance(specs, tuple) and isinstance(given, tuple | list) and len(given) == len(specs):
        return [each for pair in zip(given, specs, strict=True) for each in _per_leaf(argument, *pair)]
    raise ArgumentError(f"{argument} must have the element's structure, {specs}, not {given!r}.")


def _target_shape(name: str, spec: Spec, shape: Any) -> tuple[int | None, ...]:
    if isinstance(shape, Spec | str):
        shape = Spec(shape).shape
    if shape is None or not (isinstance(shape, tuple | list) or np.ndim(shape)):
        # One size is that of the first axis.
        shape = [None] * spec.rank if shape is None else [shape, *[None] * (spec.rank - 1)]
    sizes = [None if size is None or isinstance(size, Dim) else _target_size(name, size) for size in shape]
    if len(sizes) != spec.rank or any(
        b is not None and isinstance(a, int) and a > b for a, b in zip(spec.shape, sizes, strict=True)
    ):
        raise ShapeError(
            f"cannot pad {name!r}, which is {spec}, to {sizes}.",
            "Give a size or None for each axis of one element. To cut it: fl.pad_to(x, shape, cut=True)",
        )
    return tuple(sizes)


def _target_size(name: str, size: Any) -> int:
    try:
        return arguments.integer(f"a size of {name!r} in shapes", size)
    except ArgumentError as error:
        error.advice = "Give a number for each axis, or None for the longest in the batch."
        raise
