"""One of two JAX processes with two devices each. test_jax.py starts them."""

import os
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import feedline as fl


def on(devices, *axes):
    return NamedSharding(Mesh(np.array(devices), ["data"]), PartitionSpec(*axes))


def augmented(count):
    return fl.range(count).shuffle().map(lambda x: {"id": x, "noise": fl.random.integers(0, 99, 3)})


def assert_placed(feed, ds, sharding):
    """Each local device holds its rows of the whole batch."""
    for batch, whole in zip(feed, ds.iterator(), strict=True):
        for key, array in batch.items():
            assert (array.sharding, array.shape) == (sharding, whole[key].shape)
            for shard in array.addressable_shards:
                np.testing.assert_array_equal(shard.data, whole[key][shard.index])


def check_local_devices():
    rows, everywhere = on(jax.local_devices(), "data"), on(jax.local_devices())
    ds = augmented(14).batch(4)
    assert_placed(ds.to_jax(rows), ds, rows)
    batch = next(iter(ds.to_jax({"id": everywhere, "noise": rows})))
    assert (batch["id"].sharding, batch["noise"].sharding) == (everywhere, rows)
    for uneven in (augmented(12).batch(3, drop_remainder=True), augmented(13).batch(4)):
        with pytest.raises(fl.ShapeError, match=r"cannot place 'id'.* does not divide among 2 devices"):
            uneven.to_jax(rows)
    with pytest.raises(fl.ShapeError, match="pad_remainder=True"):
        list(augmented(13).shuffle(4).batch(4).to_jax(rows))
    with pytest.raises(fl.ShapeError, match="fewer axes"):
        augmented(4).to_jax(rows)


def check_all_devices():
    rows, ds = on(jax.devices(), "data"), augmented(21).batch(8, pad_remainder=True)
    assert_placed(ds.distribute().to_jax(rows), ds, rows)
    assert_placed(ds.distribute(0, 1).to_jax(rows), ds, rows)
    total = jax.jit(lambda batch: (batch["id"] * batch["valid"]).sum())
    assert sum(int(total(batch)) for batch in ds.distribute().to_jax(rows)) == sum(range(21))
    (batch,) = fl.range(8).shard(2, jax.process_index()).batch(4, drop_remainder=True).to_jax(rows)
    assert (batch.shape, int(jax.jit(jax.numpy.sum)(batch))) == ((8,), 28)
    with pytest.raises(fl.FeedlineError, match="does not say which rows"):
        ds.to_jax(rows)
    with pytest.raises(fl.ShapeError, match="its devices hold 8 of the 8 rows"):
        ds.distribute().to_jax(on(jax.devices()))


if __name__ == "__main__":
    address, rank = sys.argv[1], int(os.environ.pop("RANK"))
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    check_local_devices()
    check_all_devices()
    print("checked")
