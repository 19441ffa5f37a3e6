import itertools
import socket
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.integrations import ranks

SCRIPT = Path(__file__).with_name("jax_processes.py")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def numbers():
    return fl.range(20).shuffle().batch(4, drop_remainder=True)


def lists(batches):
    return [batch.tolist() for batch in batches]


def test_arrays_bytes_and_ragged_leaves(jax):
    ds = fl.from_arrays({"x": [0.5, np.inf], "name": [b"a", b"bc"], "ids": fl.Ragged([[1, 2], [3]])})
    (batch,) = ds.ragged_batch(2).to_jax(jax.devices()[0])
    assert isinstance(batch["x"], jax.Array)
    assert (batch["x"].dtype, batch["x"].tolist()) == ("float32", [0.5, np.inf])
    assert batch["name"].tolist() == [b"a", b"bc"]
    assert isinstance(batch["ids"], fl.Ragged)


@pytest.mark.parametrize(
    "value", [np.int64(2**31), np.int64(-(2**31) - 1), np.uint64(2**32), np.float64(1e39)]
)
def test_what_does_not_fit_in_32_bits_is_refused(jax, value):
    feed = fl.from_arrays({"id": np.array([1, value, 2], value.dtype)}).to_jax()
    elements = iter(feed)
    assert next(elements)["id"] == 1  # The bad element is placed ahead, but fails in its turn.
    with pytest.raises(fl.DataError, match=r"(?s)'id' holds .* does not fit in \w+32.*jax_enable_x64"):
        next(elements)
    assert feed.state_dict()["position"] == 1
    with pytest.raises(fl.StateError, match="has stopped"):
        next(elements)
    with jax.enable_x64(True):
        assert [x["id"].item() for x in feed] == [1, value, 2]


@pytest.mark.parametrize("taken", range(6))
def test_a_state_counts_what_was_taken(jax, taken):
    plain, feed = numbers(), numbers().to_jax()
    iterators = iter(plain), iter(feed)
    assert lists(itertools.islice(iterators[0], taken)) == lists(itertools.islice(iterators[1], taken))
    assert feed.state_dict() == iterators[1].state_dict() == plain.state_dict()
    assert iterators[1].stats().elements == taken
    iterators[1].close()
    assert feed.state_dict() == plain.state_dict()
    iterators[1].load_state_dict(feed.state_dict())
    assert lists(iterators[1]) == lists(iterators[0])
    assert feed.state_dict() == plain.state_dict()
    assert lists(feed) == lists(plain)


def test_an_epoch_is_unfinished_while_a_batch_waits_on_the_device(jax):
    feed = numbers().distribute(0, 2).to_jax()
    lists(itertools.islice(feed, 4))
    with pytest.raises(fl.StateError, match="left unfinished"):
        iter(feed)
    feed.set_epoch(1)
    lists(itertools.islice(feed, 5))
    assert iter(feed).epoch == 2


def test_nothing_is_read_ahead_from_a_queue(jax):
    queue = fl.Queue(4, "int64[]")
    queue.put(7)
    assert next(iter(queue.dataset().to_jax())) == 7


def test_a_wrong_sharding_is_refused(jax):
    with pytest.raises(fl.FeedlineError, match="to_jax takes a Sharding"):
        numbers().to_jax("data")


@pytest.mark.slow
def test_two_processes_of_two_devices(jax):
    if socket.gethostbyname(socket.gethostname()).partition(".")[0] != "127":
        pytest.skip("JAX's gloo listens on the host name's address, which here is not loopback")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    printed = ranks.run(2, SCRIPT, address, XLA_FLAGS="--xla_force_host_platform_device_count=2")
    assert all(each.endswith("checked\n") for each in printed)


def test_bfloat16_arrives_as_jaxs_own(jax):
    values = np.linspace(-3, 3, 12, dtype="float32").reshape(4, 3)
    batch = next(iter(fl.from_arrays(values).map(lambda x: x.astype("bfloat16")).batch(4).to_jax()))
    assert batch.dtype == jax.numpy.bfloat16 and (batch == jax.numpy.asarray(values, "bfloat16")).all()
