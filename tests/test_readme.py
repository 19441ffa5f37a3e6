import io
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers
import webdataset
from PIL import Image

import feedline as fl

TEXT, PHOTOS = re.findall(
    r"```py\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL
)


def test_the_text_pipeline_goes_on_with_the_same_batches_on_fewer_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    texts = [f"{n % 50} {n % 49} " * 100 for n in range(400)]
    pq.write_table(pa.table({"text": texts}), "corpus/0.parquet", row_group_size=25)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(50)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    monkeypatch.setenv("RANK", "0")

    def run(ranks):
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        exec(TEXT.replace("10_000", "80") + "    break", names := {"tokenizer": tokenizer})
        return names["ds"], names["batch"]["input_ids"], names["state"]

    (eighth, first, state), (half, _, _) = run(8), run(2)
    assert f"is {list(first.shape)}." in TEXT
    for ds in (eighth, half):
        ds.load_state_dict(json.loads(json.dumps(state)))
    second = next(iter(eighth))["input_ids"]
    assert second.equal(next(iter(half))["input_ids"][:64]) and not second.equal(first)


def test_the_image_pipeline_has_the_spec_that_it_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.new("RGB", (64, 48)).save(file := io.BytesIO(), "JPEG")
    with webdataset.TarWriter("photos/0.tar") as shard:
        shard.write({"__key__": "a", "jpg": file.getvalue(), "cls": 3})
    exec(PHOTOS, names := {"fl": fl})
    assert f"# {names['ds'].spec}\n" in PHOTOS
    assert names["ds"].first()["image"].shape == (128, 224, 224, 3)
