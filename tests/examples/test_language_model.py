"""From raw text to a trainer, on changing numbers of ranks."""

import itertools
import json
import re
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import feedline as fl
from tests.formats.records.test_remote import s3  # noqa: F401
from tests.integrations import ranks
from tests.ops.test_tokenize import made

SCRIPT = Path(__file__).parents[2] / "examples" / "language_model" / "train.py"


def web_and_code(tokenizer):
    def tokenize(doc):
        return {"input_ids": fl.text.tokenize(doc["text"], tokenizer, eos=50256)}

    web = fl.read_parquet("s3://corpus/web/*.parquet", ["text"]).shuffle(10_000).repeat().map(tokenize)
    code = fl.read_jsonl("code/*.jsonl.zst", ["text"]).shuffle(10_000).repeat().map(tokenize)
    rows = fl.mix([web, code], [0.8, 0.2], by=lambda doc: doc["input_ids"].shape[0]).pack(
        4096, method="concatenate"
    )
    return rows.map(fl.text.causal_lm).batch(512).distribute(lanes=64).to_torch()


@pytest.fixture
def corpus(s3, tmp_path, monkeypatch):  # noqa: F811
    """64 row groups in a bucket and 64 compressed files. A page has only "w"s, and a program only "c"s."""
    monkeypatch.setitem(fsspec.config.conf, "s3", s3)
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    rng, bucket = np.random.default_rng(0), fsspec.filesystem("s3")
    bucket.mkdir("corpus")
    for number in range(4):
        with bucket.open(f"corpus/web/{number}.parquet", "wb") as file:
            pages = ["w " * words for words in rng.integers(50, 600, 16 * 40)]
            parquet.write_table(pa.table({"text": pages}), file, row_group_size=40)
    Path("code").mkdir()
    for number in range(64):
        with pa.output_stream(f"code/{number}.jsonl.zst") as file:
            for words in rng.integers(20, 100, 50):
                file.write(json.dumps({"text": "c " * words}).encode() + b"\n")


@pytest.mark.slow
def test_a_bucket_and_compressed_lines_are_mixed_divided_and_resumed(corpus, monkeypatch):
    def on(rank, count):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(count))
        return web_and_code(made())

    def ids(batches, count):
        return np.stack([batch["input_ids"] for batch in itertools.islice(batches, count)])

    first = on(0, 64)
    batches = iter(first)
    head, state, tail = ids(batches, 2), first.state_dict(), ids(batches, 2)
    assert head.shape == (2, 8, 4096)
    w, c = (np.count_nonzero(np.array([head, tail]) == 4 + ord(letter) - ord("a")) for letter in "wc")
    assert w / (w + c) == pytest.approx(0.8, abs=0.02)

    resumed = on(0, 16)
    resumed.load_state_dict(state)
    expected = np.concatenate([tail, *(ids(on(rank, 64), 4)[2:] for rank in (1, 2, 3))], axis=1)
    np.testing.assert_array_equal(ids(resumed, 2), expected)


def losses(printed):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", printed)}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_killed_on_two_ranks_and_resumed_on_four_it_has_the_same_losses(shared, tmp_path):
    def command(name, *more):
        pages = next(shared.glob("formats/parquet/hf/c4-*"))
        return (
            SCRIPT,
            pages,
            "--steps",
            16,
            "--save-every",
            5,
            "--rendezvous",
            (tmp_path / name).as_uri(),
            *more,
        )

    unbroken = losses(ranks.run(2, *command("unbroken"))[0])
    assert unbroken[16] < unbroken[1] - 0.5
    saving = "--checkpoint", tmp_path / "run.pt"
    with ranks.started(2, *command("killed", *saving)) as (first, _):  # Leaving this sends SIGKILL.
        assert any(line.startswith("step 7:") for line in first.stdout)
    resumed = losses(ranks.run(4, *command("resumed", *saving))[0])
    assert min(resumed) in (6, 11)
    assert resumed == pytest.approx({step: unbroken[step] for step in range(min(resumed), 17)}, abs=1e-4)
