"""A dataset as JAX arrays, placed by a sharding across devices and processes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, Sharding, SingleDeviceSharding

from feedline.core import tree
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError, ShapeError, public
from feedline.core.spec import Spec
from feedline.core.tree import Tree
from feedline.integrations.feed import Feed, FeedIterator
from feedline.integrations.pipeline import Pipeline

_AHEAD = 1  # JAX copies in the background, so the next element travels while a step runs.


class JaxDataset(Feed):
    """What `Dataset.to_jax` gives. Byte strings and `fl.Ragged` leaves stay on the host, as they are."""

    def __init__(self, dataset: Pipeline, sharding: Any) -> None:
        super().__init__(dataset)
        specs = dataset.spec
        named = zip(tree.names(specs), tree.leaves(specs), _for_each_leaf(sharding, specs), strict=True)
        self._targets = [_Target(name, spec, each, _parts(dataset, each)) for name, spec, each in named]
        for target in self._targets:
            target.check_spec()
        if any(target.may_end_short for target in self._targets):
            self._check_last_batch()

    @public
    def __iter__(self) -> FeedIterator:
        return self._begin(self._send, _AHEAD)

    def _send(self, element: Tree) -> Callable[[], Tree]:
        leaves, structure = tree.flatten(element)
        placed = structure.unflatten(map(_Target.place, self._targets, leaves))
        return lambda: placed

    def _check_last_batch(self) -> None:
        """Where it can be looked at, a last batch that does not divide fails now, and not after an epoch."""
        if (stage := self._dataset.stage).is_counted and stage.is_cheap() and not stage.endless and len(self):
            for target, leaf in zip(self._targets, tree.leaves(self._dataset[-1]), strict=True):
                if target.may_end_short:
                    target.global_shape(leaf.shape)


@dataclass(frozen=True)
class _Target:
    """Where one leaf goes."""

    name: str
    spec: Spec
    sharding: Any
    parts: int  # How many processes' rows make up the global array.

    @property
    def is_placed(self) -> bool:
        return not (self.spec.is_bytes or self.spec.is_nested)

    @property
    def may_end_short(self) -> bool:
        size = self.spec.shape[0] if self.spec.rank else None
        is_short = isinstance(size, Dim) and bool(size.symbol and size.symbol.short_of)
        return is_short and self.is_placed and bool(self.sharding) and not self.sharding.is_fully_replicated

    def check_spec(self) -> None:
        if self.sharding and self.is_placed:  # An unknown size stands in as one that divides.
            devices = len(self.sharding.device_set)
            self.global_shape(tuple(devices if isinstance(size, Dim) else size for size in self.spec.shape))

    def place(self, leaf: Any) -> Any:
        if not self.is_placed:
            return leaf
        array = self._narrowed(np.asarray(leaf))
        if self.sharding is None:
            return jax.device_put(array)
        shape = self.global_shape(array.shape)
        if self.sharding.is_fully_addressable:
            return jax.device_put(array, self.sharding)
        return jax.make_array_from_process_local_data(self.sharding, array, shape)

    def global_shape(self, local: tuple[int, ...]) -> tuple[int, ...]:
        shape = (local[0] * self.parts, *local[1:]) if local else ()
        layout = self.sharding.spec if isinstance(self.sharding, NamedSharding) else self.sharding
        if isinstance(self.sharding, NamedSharding) and len(layout) > len(shape):
            raise ShapeError(
                f"cannot place {self.name!r}: {self.spec} has fewer axes than {layout}.",
                "Give a tree of shardings, with one for this leaf that fits it.",
            )
        try:
            self.sharding.shard_shape(shape)
        except ValueError:
            raise ShapeError(
                f"cannot place {self.name!r}: {self.spec}, here of shape {list(shape)}, does not divide "
                f"among {len(self.sharding.device_set)} devices as {layout}.",
                "Choose a batch size that divides. For a short last batch, pass drop_remainder=True or "
                "pad_remainder=True.",
            ) from None
        if self.parts > 1 and (held := self._rows_held(shape)) != (local[0] if local else None):
            raise ShapeError(
                f"cannot place {self.name!r}: this process reads 1/{self.parts} of each batch, but under "
                f"{layout} its devices hold {held} of the {shape[0] if shape else 1} rows.",
                "Shard the first axis over the processes. Those that hold the same rows need the same rank: "
                "ds.distribute(rank, world_size)",
            )
        return shape

    def _rows_held(self, shape: tuple[int, ...]) -> int:
        indices = self.sharding.addressable_devices_indices_map(shape).values()
        return sum(map(len, {range(shape[0])[index[0]] for index in indices})) if shape else 1

    def _narrowed(self, array: np.ndarray) -> np.ndarray:
        """In the dtype that JAX would give it. JAX itself wraps what does not fit, in silence."""
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype == array.dtype:
            return array
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype)
        lost = narrow != array if dtype.kind in "iu" else np.isinf(narrow) & ~np.isinf(array)
        if lost.any():
            raise DataError(
                f"{self.name!r} holds {array[lost][0]}, which does not fit in {dtype}: JAX has no 64-bit "
                "types by default.",
                "Turn them on: jax.config.update('jax_enable_x64', True)\n"
                "Or make it fit, or drop it, in a map.",
                feature=self.name,
            )
        return narrow


def _for_each_leaf(sharding: Any, specs: Tree) -> list[Any]:
    """Each leaf's sharding. One that stands for a subtree applies to all of it."""
    if isinstance(sharding, jax.Device):
        sharding = SingleDeviceSharding(sharding)
    if sharding is None or isinstance(sharding, Sharding):
        return [sharding] * len(tree.leaves(specs))
    if isinstance(sharding, dict) and isinstance(specs, dict) and sharding.keys() == specs.keys():
        return [each for key in sorted(specs) for each in _for_each_leaf(sharding[key], specs[key])]
    if isinstance(sharding, tuple) and isinstance(specs, tuple) and len(sharding) == len(specs):
        return [each for pair in zip(sharding, specs, strict=True) for each in _for_each_leaf(*pair)]
    raise ArgumentError(
        f"to_jax takes a Sharding, a Device, or a tree of them like {specs}, not {sharding!r}.",
        "To split each batch among the devices: ds.to_jax(NamedSharding(mesh, PartitionSpec('data')))",
    )


def _parts(dataset: Pipeline, sharding: Any) -> int:
    """Into how many parts the pipeline has cut the arrays that `sharding` describes."""
    if sharding is None or sharding.is_fully_addressable:
        return 1
    for stage in reversed(list(dataset.stage.walk())):
        if stage.name == "distribute":
            return stage.ranks
        if stage.name == "shard":
            return len({device.process_index for device in sharding.device_set})
    raise ArgumentError(
        "this sharding spans several processes, but the pipeline does not say which rows are this one's.",
        "For its slice of every batch:           ds.distribute().to_jax(sharding)\n"
        "If each reads its own records:          ds.shard(count, index), or shard(1, 0) on its own files\n"
        "If every process reads the whole batch: ds.distribute(0, 1)",
    )
