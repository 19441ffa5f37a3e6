"""`inspect`, `head`, `verify` and `demo`."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from rich.color import ColorSystem

import feedline as fl
from feedline.cli import terminal
from tests.cli.support import pasted


def foreign(path, elements, **options):
    """Records with no metadata beside them, as other writers leave them."""
    paths = fl.write_tfrecords(path, elements, **options)
    for each in Path().glob(".*.json"):
        each.unlink()
    return paths


def test_every_real_file(cli, shared):
    for path in sorted(
        [*shared.glob("tfrecords/*"), *shared.glob("tfds/*/*tfrecord*"), *shared.glob("cifar10/*")]
    ):
        count = json.loads(cli("inspect", path, "--json").out)["records"]
        assert (
            sum(1 for _ in pasted(cli("inspect", path).out)) == count == sum(1 for _ in fl.read_records(path))
        )
        assert cli("head", path, "-n", 1).status == 0
        assert f"OK: {count:,} record" in cli("verify", path).out


def test_tfds_folders(cli, shared):
    for folder in shared.glob("tfds/*"):
        result = cli("inspect", folder)
        assert result.status == 0 and pasted(result.out).spec
        assert ("missing" in result.out) == (folder.name == "bridge_metadata_only")


def test_json(cli):
    rows = [
        {"x": np.float32(x), "ids": [1] * n, "w": w}
        for x, n, w in [(0.1, 1, "a"), (np.nan, 3, None), (2, 2, "bc")]
    ]
    foreign("a", rows)
    report = json.loads(cli("inspect", "a", "--json").out)
    assert report["records"] == 3
    x, ids, w = (report["features"][name] for name in ("x", "ids", "w"))
    assert x == {"spec": "float32[]", "present": 3, "range": [0.1, 2.0], "not_finite": 1}
    assert (ids["spec"], ids["lengths"]) == ("int64[?]", [1, 3])
    assert (w["spec"], w["present"], w["content"]) == ("bytes[?]", 2, "text")


@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize("stated", [True, False])
def test_raw_pixels_come_out_as_they_went_in(cli, picture, planar, stated):
    images = [picture(24 + n * stated, 40) for n in range(6)]
    sizes = [{"img/height": len(x), "img/width": 40} if stated else {} for x in images]
    stored = [(x.transpose(2, 0, 1) if planar else x).tobytes() for x in images]
    foreign("a", [{"raw": raw, **size} for raw, size in zip(stored, sizes, strict=True)])
    out = cli("inspect", "a", "--sheet", "sheet.png").out
    assert ("CHW" if planar else "HWC") in out and Image.open("sheet.png").width > 160
    for element, image in zip(pasted(out), images, strict=True):
        np.testing.assert_array_equal(element["raw"], image)


def test_a_serialized_tensor(cli):
    def tensor(n):  # A TensorProto of uint8[n, 2].
        return bytes([8, 4, 18, 8, 18, 2, 8, n, 18, 2, 8, 2, 34, 2 * n, *range(2 * n)])

    foreign("a", [{"t": tensor(n)} for n in (1, 3)])
    out = cli("inspect", "a").out
    assert "serialized tensor, uint8[?, 2]" in out
    assert [element["t"].shape for element in pasted(out)] == [(1, 2), (3, 2)]


def test_a_feature_of_two_types_is_left_out(cli):
    paths = foreign("a", [{"x": 1, "y": 1}]) + foreign("b", [{"x": "one", "y": 2}])
    out = cli("inspect", *paths).out
    assert "'x' is left out" in out and list(pasted(out)) == [{"y": 1}, {"y": 2}]


def test_noise_is_not_called_pixels(cli):
    foreign("a", [{"blob": np.random.default_rng(n).bytes(3072)} for n in range(8)])
    assert json.loads(cli("inspect", "a", "--json").out)["features"]["blob"]["content"] == "binary"


@pytest.mark.parametrize("write", [foreign, fl.write_tfrecords])
def test_odd_names_stay_text(cli, picture, write):
    name, path = "[red]a\x1b[2J'\"\n:smile:", "it's [b]é\x1b x"
    write(path, [{name: picture(32, 32).tobytes(), "text": "[/bold]\x1b[31m"}] * 2)
    shown, head = cli("inspect", path).out, cli("head", path).out
    for out in (shown, head):
        assert "\x1b" not in out and "[red]a\\x1b[2J" in out and ":smile:" in out and "[/bold]" in out
    assert pasted(shown).first()[name].shape == (32, 32, 3)


def test_head(cli):
    fl.write_tfrecords("a", fl.from_arrays({"m": np.arange(12, dtype="uint8").reshape(3, 2, 2)}))
    assert cli("head", "a", "-n", 2).out.split("\n")[-3:] == [
        "record 1 of a",
        "  m  uint8[2, 2]  [[4, 5], [6, 7]]",
        "",
    ]


def test_verify_lists_every_damaged_record(cli):
    paths = fl.write_tfrecords("a", [{"x": b"y" * 50}] * 20, shards=2)
    data = bytearray(Path(paths[0]).read_bytes())
    size = len(data) // 10
    for place in (2 * size + 30, 5 * size + 1, 8 * size + 40):
        data[place] ^= 1
    Path(paths[0]).write_bytes(data)
    Path(paths[1]).write_bytes(Path(paths[1]).read_bytes()[:-size])
    Path("_SUCCESS").touch()
    result = cli("verify", *paths, "_SUCCESS")
    assert result.status == 1 and "4 problems in 2 of 2 files. Whole records: 16." in result.out
    assert all(f"record {n}, offset {n * size}:" in result.out for n in (2, 5, 8))
    inspected = cli("inspect", *paths)
    assert inspected.status == 1 and sum(1 for _ in pasted(inspected.out)) == 16


@pytest.mark.parametrize("command", ["inspect", "head", "verify"])
def test_exit_statuses(cli, command):
    Path("notes").write_text("no records here, only some words")
    assert (cli(command).status, cli(command, "absent").status) == (2, 2)
    result = cli(command, "notes")
    assert result.status == 1 and "not a TFRecord file" in result.out + result.err


@pytest.mark.parametrize(
    "kind, dtype", [("TIFF", "uint8"), ("AVIF", "uint8"), ("PNG", "uint16"), ("TIFF", "uint16")]
)
def test_the_code_decodes_each_kind_of_image(cli, kind, dtype):
    pixels = np.full((6, 8), 200 if dtype == "uint8" else 1000, dtype)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    pq.write_table(pa.Table.from_pylist([{"a": {"b": file.getvalue()}}]), "a.parquet")
    out = cli("inspect", "a.parquet").out
    assert f"{kind}, 6 x 8" in out
    np.testing.assert_allclose(pasted(out).first()["a"]["b"][..., 0], pixels, atol=kind == "AVIF")


def test_an_image_folder(cli, monkeypatch):
    for name, colour in (("cat", "red"), ("dog", "blue")):
        Path("pets", name).mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(f"pets/{name}/1.png")
    out = cli("inspect", "pets", "--sheet", "sheet.png").out
    assert "1 is 'dog'" in out and "▀" not in out and Path("sheet.png").exists()
    assert [row["image"][0, 0].tolist() for row in pasted(out)] == [[255, 0, 0], [0, 0, 255]]
    assert "of pets/dog/1.png" in cli("head", "pets").out
    with monkeypatch.context() as patch:
        patch.setattr(terminal.out, "_color_system", ColorSystem.TRUECOLOR)
        assert cli("inspect", "pets").out.count("\x1b[38;2;0;0;255;48;2;0;0;255m▀") == 24 * 12
    Path("pets/cat/2.png").write_bytes(Path("pets/cat/1.png").read_bytes()[:50])
    result = cli("verify", "pets")
    assert result.status == 1 and "pets/cat/2.png: cannot" in result.out and "records: 2." in result.out


def test_a_tables_text_stays_text(cli):
    odd = "[red]\x1b[2J\x9b\u202e'"
    Path("a.jsonl").write_text(json.dumps({odd: odd, "n": 1}) + f"\n{odd}\n")
    results = [cli(command, "a.jsonl") for command in ("inspect", "head", "verify")]
    for result in (*results, cli("convert", "a.jsonl", "out")):
        printed = result.out + result.err
        assert result.status == 1 and "[red]" in printed and printed.replace("\n", "").isprintable()
    assert pasted(results[0].out).first()[odd] == odd.encode()
    assert cli("head", "a.jsonl", "-n", 1).status == 0


def test_a_column_that_cannot_be_read_is_named_and_left_out(cli):
    np.savez("a.npz", x=[1, 2], o=np.array([{}] * 2))
    out = cli("inspect", "a.npz").out
    assert "'o' is left out" in out and list(pasted(out)) == [{"x": 1}, {"x": 2}]
    assert "'o' is left out" in cli("head", "a.npz").err


def test_demo(cli):
    result = cli("demo")
    assert result.status == 0
    assert all(
        text in result.out
        for text in ("float32[128, 32, 32, 3]", "images a second", "ShapeError: cannot batch")
    )
    assert cli("demo", "--data", "absent").status == 2
