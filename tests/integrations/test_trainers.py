"""A run that is resumed through a trainer gets the batches that the unbroken run had."""

import itertools
import json
import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import feedline as fl
from tests.integrations import killed, ranks, trainers
from tests.integrations.trainers import counted, endless, epochs, fit, lists, named, stream, train

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """Trainers leave settings in the environment, and in Accelerate's globals."""
    from accelerate.state import AcceleratorState

    monkeypatch.setattr(os, "environ", os.environ.copy())
    yield
    AcceleratorState._reset_state(True)


@pytest.mark.parametrize("pipeline", [counted, stream])
@pytest.mark.parametrize(("every", "steps"), [(None, [6, 12]), (1, [1, 5, 6, 8, 12])])
def test_lightning_resumes(tmp_path, pipeline, every, steps):
    expected = epochs(pipeline())
    assert fit(tmp_path, pipeline().to_torch(), every=every) == expected
    for step in steps:
        assert fit(tmp_path, pipeline().to_torch(), resume=step) == expected[step:], step


@pytest.mark.parametrize("pipeline", [counted, stream])
def test_lightning_with_unfinished_epochs_and_validation(tmp_path, pipeline):
    ds = pipeline().distribute(1, 2)
    expected = [batch for epoch in range(3) for batch in lists(ds.iterator(epoch))[:3]]
    assert fit(tmp_path, ds.to_torch(), ds.to_torch(), limit_train_batches=3) == expected
    assert fit(tmp_path, ds.to_torch(), ds.to_torch(), limit_train_batches=3, resume=3) == expected[3:]


@pytest.mark.parametrize(("pipeline", "limit"), [(stream, None), (counted, 4)])
def test_lightning_resumes_again_after_an_epochs_last_batch(tmp_path, pipeline, limit):
    def run(resume):
        return fit(tmp_path, pipeline().to_torch(), resume=resume, every=2, limit_train_batches=limit)

    expected, steps = run(None), limit or 6
    for path in tmp_path.iterdir():
        if path.name != f"step={steps}.ckpt":
            path.unlink()
    for step in (steps, steps + 2, 2 * steps):
        assert run(step) == expected[step:], step


def test_lightning_through_a_dataloader(tmp_path):
    def loader():
        return DataLoader(counted().to_torch(), None, num_workers=2)

    assert fit(tmp_path / "ends", loader()) == epochs(counted())
    assert fit(tmp_path / "ends", loader(), resume=12) == epochs(counted())[12:]
    fit(tmp_path, counted().to_torch(), every=4)
    with pytest.raises(fl.StateError, match="Lightning cannot tell a DataLoader where this checkpoint"):
        fit(tmp_path, loader(), resume=8)
    with pytest.raises(fl.StateError, match=r"Give Lightning ds\.to_torch\(\) itself"):
        fit(tmp_path, counted(), resume=8)


@pytest.mark.parametrize("pipeline", [counted, stream])
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("taken", [2, 6])
def test_accelerate_resumes(tmp_path, pipeline, prepared, taken):
    from accelerate import Accelerator

    def start():
        accelerator, feed = Accelerator(cpu=True), pipeline().to_torch()
        accelerator.register_for_checkpointing(feed)
        return accelerator, accelerator.prepare(DataLoader(feed, None) if prepared else feed)

    accelerator, loader = start()
    seen = lists(loader) + lists(itertools.islice(loader, taken))
    accelerator.save_state(tmp_path)
    accelerator, loader = start()
    accelerator.load_state(tmp_path)
    assert (seen + lists(loader) + lists(loader))[:18] == epochs(pipeline())


def test_accelerate_prepares_workers_and_skips_nothing_twice():
    from accelerate import Accelerator

    accelerator, feed = Accelerator(cpu=True), counted().to_torch()
    loader = accelerator.prepare(DataLoader(feed, None, num_workers=2))
    assert lists(loader) + lists(loader) == epochs(counted(), 2)
    feed.load_state_dict(counted().state_dict() | {"position": 2})
    with pytest.raises(fl.StateError, match="skip_first_batches would skip"):
        list(accelerator.skip_first_batches(accelerator.prepare(DataLoader(feed, None)), 2))


@pytest.mark.parametrize("pipeline", [counted, stream])
@pytest.mark.parametrize(
    ("accumulated", "steps"), [(1, {6: 6, 8: 8}), pytest.param(4, {2: 6, 3: 10}, marks=pytest.mark.slow)]
)
def test_the_trainer_resumes(tmp_path, pipeline, accumulated, steps):
    options = {"max_steps": 3 * -(-6 // accumulated), "gradient_accumulation_steps": accumulated}
    assert train(tmp_path, named(pipeline()), **options) == epochs(pipeline())
    for step, taken in steps.items():
        ds = named(pipeline()).to_torch()
        assert train(tmp_path, ds, resume=step, **options) == epochs(pipeline())[taken:]


def test_the_trainer_batches_rows_and_evaluates_each_once(tmp_path):
    rows = fl.range(10).shuffle()
    assert train(tmp_path, named(rows), per_device_train_batch_size=4) == epochs(rows.batch(4))
    trainers.check_evaluation(tmp_path)
    trainers.check_evaluation(tmp_path, pad_remainder=True)


def test_both_trainers_resume_a_pytorch_dataset(tmp_path):
    def loader(items):
        return fl.from_torch(items, 4, shuffle=True)

    numbers, rows = range(24), [{"x": x, "labels": x} for x in range(24)]
    assert fit(tmp_path, loader(numbers), every=4) == train(tmp_path, loader(rows)) == epochs(counted())
    assert fit(tmp_path, loader(numbers), resume=8) == epochs(counted())[8:]
    assert train(tmp_path, loader(rows), resume=8) == epochs(counted())[8:]


def test_an_evaluation_drops_only_rows_that_are_not_valid(tmp_path):
    def collate(items):
        return {"labels": torch.tensor(items), "x": torch.tensor(items * 3)}

    run = trainers.trainer(tmp_path, None)
    run.predict(fl.from_torch([0, 1], 2, collate_fn=collate, workers=None))
    assert run.model.seen == [[0, 1] * 3]
    ds = named(fl.range(3)).batch(4, pad_remainder=True)
    ds = ds.map(lambda batch: batch | {"valid": batch["valid"] & (batch["x"] != 1)})  # As for a stand-in.
    assert run.predict(ds).predictions.tolist() == [0, 2]


def test_what_the_trainers_refuse(tmp_path):
    import transformers

    ours = trainers.trainer(tmp_path, ds := named(counted()), max_steps=2)
    for given in (ds, ds.to_torch(), named(stream()).to_torch()):
        with pytest.raises(fl.StateError, match=r"from feedline\.integrations\.transformers import Trainer"):
            transformers.Trainer(ours.model, ours.args, train_dataset=given)
        with pytest.raises(fl.StateError, match="Use its subclass"):
            transformers.Trainer(ours.model, ours.args).evaluate(given)
    ours.train()
    with pytest.raises(fl.StateError, match="belongs to another pipeline"):
        train(tmp_path, named(stream()), resume=1, max_steps=2)
    (tmp_path / "checkpoint-1" / "feedline_state.json").unlink()
    with pytest.raises(fl.StateError, match="ignore_data_skip=True"):
        train(tmp_path, ds, resume=1, max_steps=2)
    assert train(tmp_path, ds, resume=1, max_steps=2, ignore_data_skip=True) == epochs(counted())[:1]
    with pytest.raises(fl.ArgumentError, match="divides each batch among 1"):
        train(tmp_path, ds.distribute(0, 2))
    with pytest.raises(fl.ArgumentError, match="needs dicts of the model's arguments, not a Tensor"):
        train(tmp_path, counted())
    ours.data_collator = list
    with pytest.raises(fl.ArgumentError, match="data_collator would never be called"):
        ours.train()


def test_packed_documents_do_not_see_each_other_in_training(tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, initializer_range=1.0, **sizes)
    )
    documents = [np.random.default_rng(size).integers(1, 50, size) for size in (5, 3, 6)]
    alone = [model(ids := torch.tensor(each)[None], labels=ids).loss.item() for each in documents]
    rows = fl.from_arrays({"input_ids": fl.Ragged(documents)}).pack(16).map(fl.text.causal_lm)
    rows = rows.map(lambda row: row | {"attention_mask": row["input_ids"] > 0})
    run = trainers.trainer(tmp_path, rows.batch(1), model, max_steps=1, use_cache=True, save_strategy="no")
    assert run.train().training_loss == pytest.approx(np.average(alone, weights=[4, 2, 5]), rel=1e-4)


@pytest.mark.timeout(900)
def test_two_ranks_under_torchrun(tmp_path):
    job = ranks.torchrun(2, "-m", "tests.integrations.two_ranks", tmp_path)
    assert job.returncode == 0, job.stderr
    # What two ranks saved goes on in one.
    folder = tmp_path / "the_trainer_divides_and_resumes"
    assert train(folder, named(stream()), max_steps=18, resume=8) == epochs(stream())[8:]
    folder = tmp_path / "the_trainer_saves_every_lane"
    assert sorted(json.loads((folder / "checkpoint-2/feedline_state.json").read_text())["lanes"]) == list(
        "0123"
    )
    expected = lists(itertools.islice(endless().distribute(0, 1, lanes=4), 2, 4))
    assert train(folder, named(endless()).distribute(0, 1, lanes=4), max_steps=4, resume=2) == expected


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_job_is_killed_on_two_ranks_and_resumes_on_four(tmp_path):
    for shard in range(3):
        documents = ({"ids": np.full(1 + n % 9, 1000 * shard + n)} for n in range(200))
        fl.write_tfrecords(tmp_path / f"{shard}.tfrecords", documents)
    assert "SIGKILL" in ranks.torchrun(2, killed.__file__, tmp_path).stderr
    assert sorted(json.loads((tmp_path / "state.json").read_text())["lanes"]) == list("0123")
    job = ranks.torchrun(4, killed.__file__, tmp_path)
    assert job.returncode == 0, job.stderr

    def seen(count, step):
        files = (tmp_path / f"{count}-{rank}-{step}.json" for rank in range(count))
        return [row for file in files for row in json.loads(file.read_text())]

    whole = [batch["ids"].tolist() for batch in killed.pipeline(tmp_path).take(50).distribute(0, 1, lanes=4)]
    assert [seen(2, step) for step in range(1, 36)] == whole[:35]
    assert [seen(4, step) for step in range(31, 51)] == whole[30:]
