"""The public face of a pipeline. Each method builds a stage, which checks its own arguments."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from feedline.core import arguments
from feedline.core.chunk import Chunk
from feedline.core.errors import AccessError, ArgumentError, DataError, public
from feedline.core.tree import Tree
from feedline.dataset.explain import explain
from feedline.dataset.sheet import Sheet, contact_sheet
from feedline.dataset.stages import collation
from feedline.dataset.stages.batching import Batch, CollationFor, Remainder
from feedline.dataset.stages.batching_by_size import BySize
from feedline.dataset.stages.buckets import Buckets
from feedline.dataset.stages.buffered import BufferedShuffle
from feedline.dataset.stages.caching import Cache
from feedline.dataset.stages.combining import Concatenate, Zip
from feedline.dataset.stages.concatenating import Concatenated
from feedline.dataset.stages.distributing import Distribute
from feedline.dataset.stages.in_memory import Counter
from feedline.dataset.stages.mapping import Filter, Map
from feedline.dataset.stages.ordering import Repeat, Shuffle
from feedline.dataset.stages.packing import Pack
from feedline.dataset.stages.python import FilterPython, FlatMap, Python
from feedline.dataset.stages.rowwise import EnsureSpec
from feedline.dataset.stages.splitting import split
from feedline.dataset.stages.subsets import Slice
from feedline.dataset.stages.unbatching import unbatch
from feedline.integrations.callers import refuse_plain_trainer
from feedline.integrations.lightning import refuse_resuming
from feedline.ops.numpy.indexing.basic import OutOfRangeError
from feedline.runtime.demand import Access
from feedline.runtime.division import Task, divided
from feedline.runtime.epochs import Epochs
from feedline.runtime.iterator import Iterator, peek, results
from feedline.runtime.options import Options
from feedline.runtime.run import Run
from feedline.runtime.scanning import EVERYTHING
from feedline.runtime.stage import Stage
from feedline.runtime.state import Progress


class Dataset:
    """A pipeline. It is immutable: each method checks arguments and shapes at once, and gives a new one.

    Make one with `fl.read_tfrecords` or another source. Each `iter(ds)` starts its next epoch.
    """

    def __init__(self, stage: Stage, options: Options = Options()) -> None:  # noqa: B008
        self.stage = stage
        self.options = options
        self._epochs = Epochs(stage)

    def __getstate__(self) -> tuple[list[Stage], dict[str, Any]]:
        return list(self.stage.walk()), vars(self)  # Sources first, so that pickling does not recurse.

    def __setstate__(self, state: tuple[list[Stage], dict[str, Any]]) -> None:
        vars(self).update(state[1])

    def _then(self, stage: Stage) -> "Dataset":
        return Dataset(stage, self.options)

    # Elements.

    @public
    def map(self, fn: Callable[[Any], Any], *, seed: int = 0) -> "Dataset":
        """Trace `fn` once, as NumPy code on one element, and run it compiled on all of them."""
        return self._then(Map(self.stage, fn, seed))

    @public
    def map_python(
        self, fn: Callable[..., Any], spec: Tree = None, *, workers: str = "threads", seed: int | None = None
    ) -> "Dataset":
        """Call any Python function on each element's real arrays.

        Args:
            fn: Takes the element and, given a `seed`, a NumPy `Generator` for that element.
            spec: What `fn` returns. Left out, it is taken from the first 16 results. Every result is checked.
            workers: `"threads"`, or `"processes"` for code that holds the GIL.
            seed: Seeds the generators.
        """
        return self._then(Python(self.stage, fn, spec, workers, seed))

    @public
    def flat_map(
        self, fn: Callable[..., Any], spec: Tree = None, *, workers: str = "threads", seed: int | None = None
    ) -> "Dataset":
        """Like `map_python`, but `fn` yields any number of elements."""
        return self._then(FlatMap(self.stage, fn, spec, workers, seed))

    @public
    def filter(self, fn: Callable[[Any], Any], *, seed: int = 0) -> "Dataset":
        """Keep the elements for which `fn`, traced as in `map`, gives True."""
        return self._then(Filter(self.stage, fn, seed))

    @public
    def filter_python(
        self, fn: Callable[..., Any], *, workers: str = "threads", seed: int | None = None
    ) -> "Dataset":
        """Keep the elements for which `fn`, called as in `map_python`, gives True."""
        return self._then(FilterPython(self.stage, fn, workers, seed))

    @public
    def enumerate(self) -> "Dataset":
        """`(index, element)`, counting from 0."""
        return self._then(Zip((Counter(), self.stage), "enumerate()"))

    @public
    def ensure_spec(self, tree: Tree) -> "Dataset":
        """Declare what the elements are. A clash raises now; what is undecided is checked on each element."""
        return self._then(EnsureSpec(self.stage, tree))

    # Order.

    @public
    def shuffle(self, buffer: int | None = None, *, seed: int = 0, reshuffle: bool = True) -> "Dataset":
        """A true permutation of the whole dataset or, with a `buffer`, a shuffle that needs no random access.

        The buffered one reads blocks (or files) in a random order, and then draws from a window of `buffer`
        elements. Each epoch and each pass of a `repeat` gets a new order, unless `reshuffle` is False.
        """
        seed, reshuffle = arguments.integer("seed", seed), arguments.flag("reshuffle", reshuffle)
        if buffer is None:
            return self._then(Shuffle(self.stage, seed, reshuffle))
        return self._then(
            BufferedShuffle(self.stage, arguments.integer("buffer", buffer, 1), seed, reshuffle)
        )

    @public
    def repeat(self, count: int | None = None) -> "Dataset":
        """Go through the elements `count` times, or for ever."""
        return self._then(Repeat(self.stage, count))

    @public
    def take(self, n: int) -> "Dataset":
        """The first `n` elements."""
        n = arguments.integer("n", n)
        return self._then(Slice(f"take({n})", self.stage, stop=n))

    @public
    def skip(self, n: int) -> "Dataset":
        """All but the first `n` elements. The skipped ones are not computed."""
        n = arguments.integer("n", n)
        return self._then(Slice(f"skip({n})", self.stage, start=n))

    @public
    def shard(self, count: int, index: int) -> "Dataset":
        """Every `count`-th element, from number `index`. Shards may differ in length by one."""
        count, index = arguments.integer("count", count, 1), arguments.integer("index", index)
        if index >= count:
            raise ArgumentError(
                f"index must be below count, {count}, not {index}.", "Write shard(count, index)."
            )
        return self._then(Slice(f"shard({count}, {index})", self.stage, start=index, step=count))

    @public
    def split(
        self, *fractions: float, seed: int = 0, by: Callable[[Any], Any] | None = None
    ) -> tuple["Dataset", ...]:
        """Disjoint random parts, which no epoch, filter, damage or store changes. The fractions add up to 1.

        With `by`, a traced function that gives an integer or a byte string, the part follows from a hash of
        that key. Elements with one key then stay together, and new files move nothing, but sizes are
        approximate.
        """
        return tuple(map(self._then, split(self.stage, fractions, seed, by)))

    @public
    def concatenate(self, other: "Dataset") -> "Dataset":
        """This dataset's elements, then those of `other`."""
        return self._then(Concatenate(self.stage, stage_of(other, "concatenate")))

    # Batches.

    @public
    def batch(
        self, size: int, *, drop_remainder: bool = False, pad_remainder: bool = False, mask_key: str = "valid"
    ) -> "Dataset":
        """Stack `size` elements, which must have one shape.

        Args:
            size: The batch size: under `distribute`, that of all ranks together.
            drop_remainder: Drop a short last batch.
            pad_remainder: Fill a short last batch with copies of its last element, and add a boolean
                `mask_key` to every batch, which is False for those.
            mask_key: The mask's key.
        """
        remainder, spec = Remainder.of(drop_remainder, pad_remainder, mask_key), self.spec
        return self._then(Batch("batch", self.stage, size, remainder, partial(collation.stacked, spec)))

    @public
    def map_and_batch(
        self,
        fn: Callable[[Any], Any],
        batch_size: int,
        *,
        num_parallel_calls: int | None = None,
        num_parallel_batches: int | None = None,
        drop_remainder: bool = False,
    ) -> "Dataset":
        """`map`, then `batch`. `num_parallel_calls` is the threads, `num_parallel_batches` the prefetch."""
        batch_size = arguments.integer("batch_size", batch_size, 1)
        drop_remainder = arguments.flag("drop_remainder", drop_remainder)
        options = self.options
        if num_parallel_calls is not None:
            options = replace(options, threads=arguments.integer("num_parallel_calls", num_parallel_calls, 1))
        if num_parallel_batches is not None:
            options = replace(
                options, prefetch=arguments.integer("num_parallel_batches", num_parallel_batches, 1)
            )
        return Dataset(self.stage, options).map(fn).batch(batch_size, drop_remainder=drop_remainder)

    @public
    def padded_batch(
        self,
        size: int,
        shapes: Tree = None,
        *,
        fill: Tree = 0,
        side: str = "right",
        lengths_key: str | None = None,
        drop_remainder: bool = False,
        pad_remainder: bool = False,
        mask_key: str = "valid",
    ) -> "Dataset":
        """Batch elements whose shapes differ, by padding them. The last three arguments are those of `batch`.

        Args:
            size: The batch size.
            shapes: For any of the leaves, the shape of one element. None means the longest in the batch.
            fill: What to pad with: one value, or a value for any of the leaves.
            side: `"left"` pads the first axis at its start, as for generating text.
            lengths_key: Adds the lengths before padding under this key: `int64[batch]`, or a dict of those
                if the leaves have different lengths.
        """
        remainder = Remainder.of(drop_remainder, pad_remainder, mask_key)
        padded = self._padded(shapes, fill, lengths_key, side)
        return self._then(Batch("padded_batch", self.stage, size, remainder, padded))

    @public
    def ragged_batch(
        self, size: int, *, drop_remainder: bool = False, pad_remainder: bool = False, mask_key: str = "valid"
    ) -> "Dataset":
        """Batch elements whose shapes differ, keeping each one's shape: such leaves become `fl.Ragged`."""
        remainder, spec = Remainder.of(drop_remainder, pad_remainder, mask_key), self.spec
        ragged = lambda batch, size: collation.ragged(spec, batch)  # noqa: E731
        return self._then(Batch("ragged_batch", self.stage, size, remainder, ragged))

    @public
    def bucket_by_length(
        self,
        length_fn: Callable[[Any], Any],
        boundaries: Sequence[int],
        batch_sizes: Sequence[int],
        *,
        shapes: Tree = None,
        fill: Tree = 0,
        side: str = "right",
        lengths_key: str | None = None,
        drop_remainder: bool = False,
        pad_remainder: bool = False,
        mask_key: str = "valid",
    ) -> "Dataset":
        """Padded batches of elements that are alike in length.

        Bucket `i` takes the lengths from `boundaries[i - 1]` up to but not including `boundaries[i]`, in
        batches of `batch_sizes[i]`. `length_fn` is traced. The other arguments are those of `padded_batch`.
        """
        remainder = Remainder.of(drop_remainder, pad_remainder, mask_key)
        padded = self._padded(shapes, fill, lengths_key, side)
        return self._then(Buckets(self.stage, length_fn, boundaries, batch_sizes, remainder, padded))

    @public
    def batch_by_size(
        self,
        length_fn: Callable[[Any], Any],
        max_total: int,
        *,
        multiple: int = 1,
        shapes: Tree = None,
        fill: Tree = 0,
        side: str = "right",
        lengths_key: str | None = None,
        drop_remainder: bool = False,
        pad_remainder: bool = False,
        mask_key: str = "valid",
    ) -> "Dataset":
        """Padded batches of elements alike in length, with rows times the longest at most `max_total`.

        The rows are a multiple of `multiple`, such as the number of ranks. Those left over at the end of the
        data are the remainder. In lanes, each lane's part keeps to its share of `max_total`, and padding
        them together can take a rank's batch past that. `length_fn` is traced. The other arguments are those
        of `padded_batch`.
        """
        remainder = Remainder.of(drop_remainder, pad_remainder, mask_key)
        padded = self._padded(shapes, fill, lengths_key, side)
        return self._then(BySize(self.stage, length_fn, max_total, multiple, remainder, padded))

    def _padded(self, *how: Any) -> CollationFor:
        spec = self.spec
        return lambda batch, size: collation.padded(spec, batch, *how)

    @public
    def pack(
        self,
        length: int | dict[str, int],
        *,
        overflow: str = "error",
        method: str = "fit",
        fill: Tree = 0,
        max_segments: int | None = None,
    ) -> "Dataset":
        """Put several sequences in each row.

        Each key gains `KEY_segment_ids` (from 1; 0 is padding) and `KEY_positions`.

        Args:
            length: That of a row, or one for each key.
            overflow: With `"fit"`, a sequence longer than a row is an `"error"`, is `"cut"`, or is `"split"`.
            method: `"fit"` keeps sequences whole, and reorders them within about 128 rows. `"concatenate"`
                joins them in order and cuts rows from that, so that only the last row is padded.
            fill: What to pad with: one value, or a value for any of the keys.
            max_segments: The most sequences in a row. One that has so many is padded.
        """
        if arguments.choice("method", method, ("fit", "concatenate")) == "fit":
            return self._then(Pack(self.stage, length, fill, max_segments, overflow))
        if overflow not in ("error", "split"):
            raise ArgumentError('method="concatenate" carries long sequences over, and takes no overflow.')
        return self._then(Concatenated(self.stage, length, fill, max_segments))

    @public
    def unbatch(self) -> "Dataset":
        """Make an element of each entry along the first axis."""
        return self._then(unbatch(self.stage))

    # Running.

    @public
    def cache(self, path: Any = None, *, depends_on: Any = ()) -> "Dataset":
        """Compute the elements once, and keep them in memory or in the folder `path`.

        A disk cache is used only while the files, the code and the values it refers to stay the same, and
        so do the files that its functions read from Python. Ranks that share the folder fill it together.

        Args:
            path: The folder.
            depends_on: Files, folders or globs that native code or another program reads for the pipeline.
        """
        return self._then(Cache(self.stage, path, depends_on))

    @public
    def prefetch(self, n: int) -> "Dataset":
        """Keep at least `n` elements ready, memory allowing. With 0, compute on the caller's thread."""
        return Dataset(self.stage, replace(self.options, prefetch=arguments.integer("n", n)))

    @public
    def with_options(
        self, threads: int | None = None, memory: int | None = None, optimize: bool | None = None
    ) -> "Dataset":
        """Change how the pipeline runs, never what it gives. What is left out stays as it is.

        Args:
            threads: Worker threads. By default, this process's share of the cores.
            memory: Bytes of results that may wait to be taken. By default, 1 GiB.
            optimize: Whether ops are fused. By default, True.
        """
        old = self.options
        new = Options(
            old.threads if threads is None else arguments.integer("threads", threads, 1),
            old.memory if memory is None else arguments.integer("memory", memory, 1),
            old.prefetch,
            old.optimize if optimize is None else arguments.flag("optimize", optimize),
        )
        return Dataset(self.stage, new)

    @public
    def distribute(
        self, rank: int | None = None, world_size: int | None = None, *, lanes: int | None = None
    ) -> "Dataset":
        """This process's rows of every batch. The ranks' slices, concatenated, are the whole batch.

        By default the rank comes from torch.distributed, jax.distributed, or `RANK` and `WORLD_SIZE`.

        With `lanes`, each source is divided into that many parts at its endless `repeat`, and a rank runs
        only its own lanes. The batches are then the same on any number of ranks that divides `lanes`.
        """
        return self._then(Distribute(self.stage, rank, world_size, lanes))

    @public
    def to_torch(self, device: Any = None) -> Any:
        """An iterable of tensors on `device`, with `len`, `set_epoch`, `state_dict` and `load_state_dict`."""
        from feedline.integrations.torch import TorchDataset

        return self._placed(TorchDataset(self._then(self.stage), device))

    @public
    def to_jax(self, sharding: Any = None) -> Any:
        """An iterable of arrays placed by `sharding`, with the same methods as `to_torch` gives."""
        from feedline.integrations.jax import JaxDataset

        return self._placed(JaxDataset(self._then(self.stage), sharding))

    def _placed(self, feed: Any) -> Any:
        """A feed of the same elements, put where `set_epoch` or a state has just put this dataset."""
        if self._epochs.is_placed and not self.stage.live:
            feed.load_state_dict(self.state_dict())
        return feed

    @public
    def to_ray(self, *, epoch: int = 0) -> Any:
        """A Ray Data dataset of one epoch, whose read tasks each run a range of this pipeline."""
        from feedline.integrations.ray import to_ray

        return to_ray(self._then(self.stage), arguments.integer("epoch", epoch))

    # Iterating.

    @public
    def __iter__(self) -> Iterator:
        return self._epochs.begin(self.options)

    @public
    def iterator(self, epoch: int = 0, *, positions: range = EVERYTHING) -> Iterator:
        """An iterator over that epoch, or over some `positions` of it. The epoch counter is left alone."""
        return Iterator(self.stage, self.options, Progress(arguments.integer("epoch", epoch)), positions)

    @public
    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the one that the next `iter` starts. A state loaded for that epoch keeps its place."""
        self._epochs.set(epoch)

    @public
    def state_dict(self) -> dict[str, Any]:
        """How far the latest `iter` has come. Once it has ended, the start of the next epoch."""
        return self._epochs.save()

    @public
    def load_state_dict(self, state: Any, *, strict: bool = True) -> None:
        """Have the next `iter` go on from `state`, and later ones with the epochs that follow.

        Args:
            state: What `state_dict` gave, or a list of that from all ranks, which with lanes saves a replay.
            strict: With False, the state may be another pipeline's. Each source that both have goes on from
                where it stood. Rows that were in buffers may repeat, and none is lost. The position
                starts at 0, so a last `take` or `skip` counts from there.
        """
        self._epochs.load(state, strict)

    def _tasks(self, count: int, epoch: int, *, keep_batches: bool) -> list[Task]:
        """An epoch in up to `count` consecutive pieces that can be computed apart, for the integrations."""
        return divided(self.stage, self.options, epoch, count, keep_batches)

    def chunks(self) -> Generator[Chunk, None, None]:
        """Epoch 0 as columns, for the library's own consumers."""
        return results(self.stage, Run(self.options, 0, live=self.stage.live), lambda chunk: chunk)

    # Looking.

    @property
    def spec(self) -> Tree:
        """The `Spec` of each leaf of an element."""
        return self.stage.spec

    @property
    def class_names(self) -> Any:
        """The labels' names, if the source has them."""
        return self.stage.class_names

    @public
    def __len__(self) -> int:
        refuse_plain_trainer()
        refuse_resuming(self)
        self.stage.need_slots("len()", "Count by iterating instead: sum(1 for _ in ds)", rows=True)
        if self.stage.endless:
            raise AccessError(
                "an endless dataset has no len().", "Take it before repeat(), or after take(n)."
            )
        return self.stage.count()

    @public
    def __getitem__(self, index: int) -> Tree:
        if isinstance(index, slice | str):
            raise ArgumentError(
                f"ds[i] takes the number of one element, not {index!r}.",
                "For a range of elements:  ds.skip(start).take(count)\n"
                "For one feature:          ds.map(lambda example: example['label'])",
            )
        self.stage.need_slots("ds[i]", "Iterate to it instead: ds.skip(i).first()", rows=True)
        index = arguments.integer("index", index, None)
        count = self.stage.count() if self.stage.endless and index >= 0 else len(self)
        if not -count <= index < count:
            raise OutOfRangeError(f"there is no element {index} in a dataset of {count}.")
        (element,) = peek(
            self.stage, self.options, range(index % count, index % count + 1), access=Access.ANY
        )
        return element

    @public
    def first(self) -> Tree:
        """The first element of epoch 0. The epoch counter is left alone."""
        with contextlib.closing(peek(self.stage, self.options)) as elements:
            for element in elements:
                return element
        raise DataError("the dataset has no elements.", origin=self.stage.origin)

    @public
    def explain(self) -> str:
        """The plan, as text: each stage's spec, what was fused, and how it resumes."""
        return explain(self.stage, self.options)

    @public
    def show(self, count: int = 16) -> Sheet:
        """A labelled contact sheet of the first images. It displays in a notebook, and has `save(path)`."""
        with contextlib.closing(peek(self.stage, self.options)) as elements:
            return contact_sheet(elements, self.spec, self.class_names, arguments.integer("count", count, 1))

    def __bool__(self) -> bool:
        return True  # Or `if ds:` would count the records.

    def __repr__(self) -> str:
        return f"Dataset({self.spec})"


def stage_of(dataset: Any, verb: str) -> Stage:
    if not isinstance(dataset, Dataset):
        raise ArgumentError(
            f"{verb} takes datasets, not a {type(dataset).__name__}.", "Wrap arrays with fl.from_arrays."
        )
    return dataset.stage
