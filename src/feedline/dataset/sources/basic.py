"""The sources that need no files: arrays, Python objects, and other datasets."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from feedline.core.errors import ArgumentError, public
from feedline.core.tree import Tree, leaves, map_leaves
from feedline.dataset.dataset import Dataset, stage_of
from feedline.dataset.stages.combining import Zip
from feedline.dataset.stages.generated import Generated
from feedline.dataset.stages.in_memory import Arrays, Items, Range
from feedline.dataset.stages.mixing import Mix
from feedline.dataset.stages.mixing_by_size import MixBySize


@public
def from_arrays(tree: Tree) -> Dataset:
    """The rows of a tree of arrays of one length. A list of arrays of different shapes is one ragged leaf.

    The arrays are not copied, and never written to.
    """
    return Dataset(Arrays(tree))


@public
def from_sequence(obj: Any, spec: Tree = None, *, workers: str | None = None) -> Dataset:
    """The items of anything with `__len__` and `__getitem__`.

    Left out, `spec` is taken from the first 16 items. Every item is checked against it. One is fetched at a
    time, unless `workers` is `"threads"` or `"processes"`.
    """
    return Dataset(Items(obj, spec, workers))


@public
def from_generator(fn: Callable[..., Iterable[Tree]] | Iterable[Tree], spec: Tree = None) -> Dataset:
    """What `fn()` yields. It is called again for each epoch, and to resume.

    Left out, `spec` is taken from the first 16 elements. Every element is checked against it.
    If `fn` takes an argument called `context`, it is given an `fl.Context`. If the iterable or its iterator
    has `state_dict` and `load_state_dict`, a run resumes through them.
    """
    return Dataset(Generated(fn, spec))


@public
def range(n: int) -> Dataset:
    """The numbers from 0 to `n - 1`, as `int64[]`."""
    return Dataset(Range(n))


@public
def zip(tree: Tree) -> Dataset:
    """One element from each dataset in a dict or tuple, in that structure. It ends with the shortest."""
    datasets = tuple(tree) if isinstance(tree, list) else tree
    if not isinstance(datasets, dict | tuple) or not leaves(datasets):
        raise ArgumentError(
            "zip takes one dict or tuple of datasets.", "Write fl.zip((a, b)) or fl.zip({'a': a, 'b': b})."
        )
    return Dataset(Zip(map_leaves(lambda each: stage_of(each, "zip"), datasets)), leaves(datasets)[0].options)


@public
def mix(
    datasets: Sequence[Dataset],
    weights: Sequence[float] | None = None,
    *,
    seed: int = 0,
    stop: str = "first",
    by: Callable[[Any], Any] | None = None,
) -> Dataset:
    """Elements of several datasets, interleaved at random in the proportions of `weights`.

    Each dataset keeps its own order, and every 64 elements hold the proportions to within rounding.

    Args:
        datasets: Datasets with the same keys, dtypes and ranks.
        weights: One for each; equal by default. A dataset of weight 0 is not read.
        seed: Seeds the interleaving.
        stop: `"first"` ends when one runs out. `"all"` goes on with the others.
        by: A traced function that gives an element's size, such as its tokens. The weights are then shares
            of that. A size of zero counts as one.
    """
    if not isinstance(datasets, list | tuple):
        raise ArgumentError("mix takes a list of datasets.", "Write fl.mix([a, b], [0.7, 0.3]).")
    stages = [stage_of(each, "mix") for each in datasets]
    stage = Mix(stages, weights, seed, stop) if by is None else MixBySize(stages, weights, seed, stop, by)
    return Dataset(stage, datasets[0].options)
