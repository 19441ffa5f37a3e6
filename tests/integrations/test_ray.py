import os
import signal
import sys
import time

import cloudpickle
import numpy as np
import pytest

import feedline as fl
from feedline.core import tree
from feedline.core.storage import cache_folder
from tests.scenarios import pipelines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """A cluster of two nodes that talks to nothing but 127.0.0.1."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_CACHE", str(cache_folder()))  # Keep the compiled kernels.
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # Ray writes a token there.
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this means loopback only.
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # If it was imported already.
        # With the dashboard and reporting both off, Ray still starts this server, which asks the clouds'
        # metadata services where it is, and tells Ray's makers that reporting is off.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
            ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            ray.data.DataContext.get_current().enable_progress_bars = False
            for module in (pipelines, sys.modules[__name__]):  # The workers cannot import the tests.
                cloudpickle.register_pickle_by_value(module)
                ray.cloudpickle.register_pickle_by_value(module)
            yield ray
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return pipelines.write(tmp_path_factory.mktemp("records"))


def plain(value):
    if isinstance(value, list | fl.Ragged):
        return [plain(each) for each in value]
    return value if isinstance(value, bytes) else np.asarray(value).tolist()


def rows(elements):
    return [
        {name: plain(leaf) for name, leaf in zip(tree.names(x), tree.leaves(x), strict=True)}
        for x in elements
    ]


@pytest.mark.parametrize("kind", ["shuffle", "filter", "gzip", "padded", "ragged", "zip", "map_python"])
def test_batches_become_the_same_rows(ray, folder, kind):
    ds = pipelines.KINDS[kind](folder)
    assert rows(ds.to_ray(epoch=2).take_all()) == rows(ds.unbatch().iterator(2))


@pytest.mark.parametrize("streamed", [False, True])
def test_elements_become_the_same_rows(ray, folder, streamed):
    ds = pipelines.read(folder).shuffle(16 if streamed else None).map(pipelines.augment)
    assert ds.to_ray().count() == pipelines.RECORDS
    assert rows(ds.to_ray().take_all()) == rows(ds.iterator())


@pytest.mark.parametrize("kind", ["filter", "pack", "buckets", "buffered shuffle", "skip failures"])
def test_streams_of_batches_become_many_tasks(ray, folder, kind):
    assert_many_tasks(pipelines.KINDS[kind](folder), batched=True)


@pytest.mark.parametrize("kind", ["filter", "pack", "buffered shuffle"])
def test_streams_of_rows_become_many_tasks(ray, kind):
    ds = fl.range(5000).filter(lambda x: x % 3 > 0).map(lambda x: {"ids": fl.full((1 + x % 4,), x, "int64")})
    assert_many_tasks({"filter": ds, "pack": ds.pack(4), "buffered shuffle": ds.shuffle(16)}[kind])


def assert_many_tasks(ds, batched=False):
    from feedline.integrations.ray import FeedlineDatasource

    assert len(FeedlineDatasource(ds, 1).get_read_tasks(4)) > 1
    assert rows(ds.to_ray(epoch=1).take_all()) == rows((ds.unbatch() if batched else ds).iterator(1))


def test_bare_nested_and_empty(ray):
    assert fl.range(3).to_ray().take_all() == [{"item": n} for n in range(3)]
    assert fl.range(0).to_ray().take_all() == []
    ds = fl.from_sequence(
        [
            {"steps": fl.Ragged([[1, 2], [3]][:n]), "words": [b"a\0"] * n, "box": np.ones((n - 1, 4))}
            for n in (1, 2)
        ],
        {"steps": "int64[?, *]", "words": "bytes[?]", "box": "float64[?, 4]"},
    )
    assert rows(ds.to_ray().take_all()) == rows(ds)


def test_a_worker_is_killed_part_way(ray, tmp_path):
    def where(x):
        if x == 1500 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        node = ray.get_runtime_context().get_node_id().encode()
        return {"id": x, "node": node, "tensorflow": "tensorflow" in sys.modules}

    def augment(x):
        return {"noise": fl.random.uniform(size=2), "heavy": fl.full((50_000,), 0, "uint8")} | x

    spec = {"id": "int64[]", "node": "bytes[]", "tensorflow": "bool[]"}
    ds = fl.range(2000).shuffle()
    found = ds.map_python(where, spec).map(augment).to_ray().drop_columns(["heavy"]).take_all()
    local = list(ds.map(lambda x: augment({"id": x})))
    assert (tmp_path / "killed").exists()
    assert [(x["id"], x["noise"].tolist()) for x in found] == [(x["id"], x["noise"].tolist()) for x in local]
    assert len({x["node"] for x in found}) == 2
    assert not any(x["tensorflow"] for x in found)


def test_it_splits_among_trainers(ray):
    ds = fl.range(40).shuffle().map(lambda x: {"id": x, "image": fl.full((2, 2), x, "float32")})
    parts = [list(part.iter_batches(batch_size=10)) for part in ds.to_ray().split(2, equal=True)]
    assert {(batch["image"].shape, batch["image"].dtype.name) for part in parts for batch in part} == {
        ((10, 2, 2), "float32")
    }
    assert sorted(n for part in parts for batch in part for n in batch["id"]) == list(range(40))


def test_it_feeds_ray_train(ray, tmp_path):
    from ray.train import RunConfig, ScalingConfig, get_context, get_dataset_shard
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def loop():
        seen = [batch["item"] for batch in get_dataset_shard("train").iter_batches(batch_size=5)]
        np.save(tmp_path / f"{get_context().get_world_rank()}.npy", np.concatenate(seen))

    def late_start(x):
        time.sleep(5 * (x == 0))  # So that the first task ends last.
        return x

    ds = fl.range(40).map_python(late_start, "int64[]")
    ray.data.DataContext.get_current().execution_options.preserve_order = False
    DataParallelTrainer(
        loop,
        datasets={"train": ds.to_ray()},
        scaling_config=ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25}),
        run_config=RunConfig(storage_path=str(tmp_path)),
    ).fit()
    seen = [np.load(tmp_path / f"{rank}.npy").tolist() for rank in range(2)]
    assert (len(seen[0]), sorted(seen[0] + seen[1])) == (20, list(range(40)))
    assert all(each == sorted(each) for each in seen)


def test_what_cannot_be_split_is_refused(ray):
    with pytest.raises(fl.FeedlineError, match="needs a dataset that ends"):
        fl.range(3).repeat().to_ray()
    with pytest.raises(fl.FeedlineError, match="cannot read a Queue"):
        fl.Queue(2, "int64[]").dataset().to_ray()
