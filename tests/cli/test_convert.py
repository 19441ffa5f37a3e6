import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedline as fl


def columns(files="out"):
    ds = fl.read_tfrecords(files)
    return {name: [row[name].tolist() for row in ds] for name in ds.spec}


@pytest.fixture
def convert(cli):
    def run(name, content, *options):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("convert", name, "out", *options)

    return run


@pytest.mark.parametrize(
    "text, options",
    [
        ("n,x,s\n1,0.1,é\n2,3,b\n", []),
        ("\ufeffn;x;s\r\n1;0.1;é\r\n;;\r\n\r\n2;3;b", []),
        ("n;x;s\n1;0,1;é\n2;3;b\n", ["--decimal", ","]),
        ("n, x, s\n1, 0.1, é\n+2, 3, b\n", []),
        ('\nn\tx\ts\t\n"1"\t1E-1\té\t\n2\t3\tb\t\n', []),
        ("n,x,s\n1,0.1,é\n2,3,b\nTotal,3.1,\n", ["--with", "skip_last=1"]),
        ("Title\n\nn,x,s\n1,0.1,é\n2,3,b\n", ["--header", 3]),
        ("n,x,s\n1,0.1,é\n2,3,b\n".encode("cp1252"), ["--encoding", "cp1252"]),
    ],
)
def test_csv_as_people_save_it(convert, text, options):
    assert convert("a.csv", text, *options).status == 0
    assert columns() == {"n": [1, 2], "s": ["é".encode(), b"b"], "x": [0.1, 3.0]}


def test_csv_loses_nothing(convert):
    convert("a.csv", f"zip,id,big,gap,flag,land\n007,{2**63 - 1},{2**63},NA,TRUE,NA\n12,1,1,5,false,DE\n")
    assert columns() == {
        "zip": [b"007", b"12"],
        "id": [2**63 - 1, 1],
        "big": [str(2**63).encode(), b"1"],
        "gap": [[], [5]],
        "flag": [True, False],
        "land": [b"NA", b"DE"],
    }


def test_dotted_dates_stay_text(convert):
    convert("a.csv", "day,version\n31.01.2024,1.2.3\n")
    assert columns() == {"day": [b"31.01.2024"], "version": [b"1.2.3"]}


def test_what_comes_late_counts(cli, convert):
    convert("a.csv", "x,y,pad\n" + f"1,2,{'p' * 999}\n" * 9000 + "0.5,,p\n", "--shards", 2, "--drop", "pad")
    assert columns("out@2") == {"x": [1.0] * 9000 + [0.5], "y": [[2]] * 9000 + [[]]}
    report = json.loads(cli("inspect", "a.csv", "--json").out)
    assert report["records"] == 9001 and "infer_all=True" in report["code"]


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("a.csv", "a;b\n1,5;x\n", "On the command line: --decimal, --text"),
        ("a.csv", "a;b\n1.234;x\n", "--decimal"),
        ("a.csv", "a,b\n1,x\n\n2,y\noops,z\n", "record 2, offset 13, feature 'a'"),
        ("a.csv", "Title\na,b\n1,2\n", "--header"),
        ("a.csv", "Title,,\na,b,c\n1,2,3\n", "--header"),
        ("a.csv", "1.5,x\n2.5,y\n", "looks like data"),
        ("a.csv", "a,a\n1,2\n", "'a' twice"),
        ("a.csv", "a,b\n1,2\n3\n", "this row has 1"),
        ("a.csv", 'a,b\n1,"x\n2,y\n', "never closed"),
        ("a.csv", b"a,b\n1,\xe9\n", "--encoding"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.jsonl", '{"a": 1}\n{"a": "1"}\n', "record 1, offset 9, feature 'a'"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "record 1"),
        ("a.jsonl", '{"a": 1, "a": 2}\n', "'a' twice"),
        ("a.csv", "a,b\nkg,m\n1,2\n3,4\n", "--with skip_first="),
        ("a.parquet", "nothing of the kind", "Parquet"),
        ("a.npz", "nothing of the kind", ".npz"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(convert, name, text, cause):
    result = convert(name, text)
    assert result.status == 1 and cause in result.err
    assert [path.name for path in Path().iterdir()] == [name]


def test_json_lines(convert):
    convert(
        "a.jsonl",
        f'{{"x": 1, "id": {2**64}, "day": "2020-01-02", "o": [{{"k": true}}], "m": [[1, 2]], '
        f'"no": null}}\r\n\n'
        '{"x": 0.5, "id": 1, "day": "", "o": [], "m": [[3, 4], [5, 6]], "late": ["é"]}',
    )
    assert columns() == {
        "x": [1.0, 0.5],
        "id": [str(2**64).encode(), b"1"],
        "day": [b"2020-01-02", b""],
        "o/k": [[True], []],
        "m": [[[1, 2]], [[3, 4], [5, 6]]],
        "no": [[], []],
        "late": [[], ["é".encode()]],
    }


def test_parquet(cli):
    table = {
        "u": pa.array([2**64 - 1, 0], pa.uint64()),
        "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
        "at": pa.array([1500, None], pa.timestamp("ms")),
        "day": [datetime.date(1970, 1, 3)] * 2,
        "price": [decimal.Decimal("0.30")] * 2,
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(table), "a.parquet", row_group_size=1)
    assert "milliseconds since 1970" in cli("convert", "a.parquet", "out", "--drop", "map").out
    assert fl.read_tfrecords("out").spec["v"] == "float32[2]"
    assert columns() == {
        "u": [2**64 - 1, 0],
        "v": [[1, 2], [3, 4]],
        "at": [[1500], []],
        "day": [2, 2],
        "price": [0.3, 0.3],
        "kind": [b"a", b"b"],
    }
    assert (
        cli("convert", "a.parquet", "out", "--text", "day", "--text", "v", "--text", "map/value").status == 0
    )
    assert [columns()[name] for name in ("day", "v", "map/value")] == [
        [b"1970-01-03"] * 2,
        [[b"1", b"2"], [b"3", b"4"]],
        [[b"1"], []],
    ]


def test_a_gap_in_one_of_many_parquet_files(cli):
    for n in range(40):
        pq.write_table(pa.table({"x": pa.array([None if n == 2 else n], pa.int8())}), f"{n:02}.parquet")
    assert cli("convert", "*.parquet", "out").status == 0
    filled = fl.read_tfrecords("out", {"x": fl.Feature("int64[]", default=-1)})
    assert [row["x"] for row in filled] == [0, 1, -1, *range(3, 40)]


def test_txt_is_lines_unless_another_format_is_named(convert):
    convert("a.txt", "a,b\n1,2\n")
    assert list(fl.read_tfrecords("out")) == [b"a,b", b"1,2"]
    assert "--format NAME" in convert("a.txt", "a,b\n1,2\n", "--delimiter", ",").err
    convert("a.txt", "a,b\n1,2\n", "--format", "csv")
    assert columns() == {"a": [1], "b": [2]}


def test_npz(cli):
    x = np.arange(24, dtype=">i2").reshape(4, 2, 3)
    np.savez_compressed(
        "a.npz", x=x, f=np.asfortranarray(x / 7), s=list("abcd"), short=[1], o=np.array([{}] * 4)
    )
    assert "unpickling" in cli("convert", "a.npz", "out", "--drop", "short").err
    assert "'short' [1]" in cli("convert", "a.npz", "out", "--drop", "o").err
    assert cli("convert", "a.npz", "out", "--drop", "o", "--drop", "short").status == 0
    assert columns() == {"x": x.tolist(), "f": (x / 7).tolist(), "s": [b"a", b"b", b"c", b"d"]}


def test_image_folder(cli, picture):
    paths = [Path("pets/cat/1.png"), Path("pets/dog/1.jpg")]
    for path in paths:
        path.parent.mkdir(parents=True)
        Image.fromarray(picture(8, 8)).save(path)
    assert "0 is 'cat', 1 is 'dog'" in cli("convert", "pets", "out").out
    assert columns() == {"image": [path.read_bytes() for path in paths], "label": [0, 1]}
    assert "1 is 'cow'" in cli("convert", "pets", "out", "--classes", "dog,cow,cat").out
    assert columns()["label"] == [2, 0]


@pytest.mark.parametrize("with_metadata", [True, False])
def test_resharding(cli, with_metadata):
    paths = fl.write_tfrecords(
        "a", fl.from_arrays({"x": np.arange(40, dtype="uint8").reshape(10, 2, 2)}), shards=2
    )
    if not with_metadata:
        Path(".a.feedline.json").unlink()
    assert cli("convert", *paths, "out", "--shards", 3, "--compression", "gzip").status == 0
    assert list(map(bytes, fl.read_records("out@3", compression="gzip"))) == list(
        map(bytes, fl.read_records(paths))
    )
    assert fl.read_tfrecords("out@3").spec == {"x": "uint8[2, 2]" if with_metadata else "int64[4]"}


def test_wrong_calls(cli):
    paths = fl.write_tfrecords("a", [{"x": 1}] * 3, shards=3)
    Path("b.csv").write_text("x\n1\n")
    for args in (
        paths,
        [paths[0]] * 2,
        ["b.csv", "b.csv"],
        ["no.csv", "out"],
        ["b.csv", "out", "--drop", "y"],
        ["b.csv", "out", "--format", "excel"],
        ["b.csv", "out", "--with", "on_error=skip"],
        ["b.csv", "out", "--with", "header"],
        ["b.csv", "out", "--encoding", "klingon"],
    ):
        assert cli("convert", *args).status == 2
