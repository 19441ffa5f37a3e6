"""Tables become trees, in the same way from Parquet, from Arrow's files and from memory."""

import datetime
import decimal
import json
import pathlib
import pickle
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.formats.test_conformance import plain

pytestmark = pytest.mark.usefixtures("cache")


def parquet(table, path):
    pq.write_table(table, f"{path}.parquet", row_group_size=2)
    return f"{path}.parquet"


def ipc(table, path, new=pa.ipc.new_stream):
    with new(f"{path}.arrow", table.schema) as writer:
        writer.write_table(table, 2)
    return f"{path}.arrow"


@pytest.fixture(params=["parquet", "file", "stream", "memory"])
def opened(request, tmp_path):
    def open_(table, *features, **options):
        table = pa.table(table)
        if request.param == "memory":
            return fl.from_arrow(pa.Table.from_batches(table.to_batches(2)), *features, **options)
        write = {"parquet": parquet, "stream": ipc, "file": lambda *args: ipc(*args, pa.ipc.new_file)}
        return fl.read(write[request.param](table, tmp_path / "table"), *features, **options)

    return open_


def column(ds, name="x"):
    return [plain(row[name]) for row in ds]


POINTS = [[{"a": 1, "b": "p"}], [], [{"a": 2, "b": "q"}, {"a": 3, "b": ""}]]
KINDS = {
    "uint64": (pa.array([0, 2**64 - 1, 5], "uint64"), "uint64[]", [0, 2**64 - 1, 5]),
    "bool": (pa.array([True, False, True]), "bool[]", [True, False, True]),
    "text": (pa.array(["é", "", "a\0"]), "bytes[]", ["é".encode(), b"", b"a\0"]),
    "category": (pa.array(["a", "b", "a"]).dictionary_encode(), "bytes[]", [b"a", b"b", b"a"]),
    "time": (pa.array([1, -2, 3], pa.timestamp("us", "UTC")), "int64[]", [1, -2, 3]),
    "date": (pa.array([datetime.date(1970, 1, day) for day in (1, 2, 9)]), "int32[]", [0, 1, 8]),
    "decimal": (pa.array(map(decimal.Decimal, ["0.10", "1.15", "-3"])), "float64[]", [0.1, 1.15, -3]),
    "list": (pa.array([[1], None, [2, 3]]), "int64[?]", [[1], [], [2, 3]]),
    "fixed": (pa.array([[1, 2]] * 3, pa.list_(pa.int8(), 2)), "int8[2]", [[1, 2]] * 3),
    "lists": (pa.array([[[1], []], [], [[2, 3]]]), "int64[?, *]", [[[1], []], [], [[2, 3]]]),
    "gaps": (pa.array([1, 2, None]), "int64[?]", [[1], [2], []]),
    "text gaps": (pa.array(["a", None, ""]), "bytes[?]", [[b"a"], [], [b""]]),
    "struct": (pa.array([{"a": {"b": 1}}] * 3), {"a": {"b": "int64[]"}}, [{"a": {"b": 1}}] * 3),
    "structs": (
        pa.array(POINTS),
        {"a": "int64[?]", "b": "bytes[?]"},
        [{"a": [1], "b": [b"p"]}, {"a": [], "b": []}, {"a": [2, 3], "b": [b"q", b""]}],
    ),
    "tensor": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(18).reshape(3, 2, 3)),
        "int64[2, 3]",
        np.arange(18).reshape(3, 2, 3).tolist(),
    ),
}


def test_each_kind_of_column_has_its_spec_and_values(opened):
    ds = opened({name: array for name, (array, _, _) in KINDS.items()})
    assert ds.spec == {name: spec for name, (_, spec, _) in KINDS.items()}
    expected = [{name: values[row] for name, (_, _, values) in KINDS.items()} for row in range(3)]
    assert list(map(plain, ds)) == list(map(plain, pickle.loads(pickle.dumps(ds)))) == expected
    assert [plain(ds[row]) for row in (2, 0)] == [expected[2], expected[0]]


@pytest.mark.parametrize("opened", ["file", "stream", "memory"], indirect=True)
def test_views_as_polars_writes_them_may_have_gaps(opened):
    text = pa.array(["a", None, "b"], pa.string_view())
    table = {
        "text": text,
        "category": pa.DictionaryArray.from_arrays(pa.array([0, None, 2], "uint32"), text),
        "texts": pa.array([["a"], None, ["b"]], pa.large_list(text.type)),
        "view": pa.ListViewArray.from_arrays([1, 0, 0], [1, 1, 1], ["b", "a"], mask=text.is_null()),
    }
    ds = opened(table)
    assert [column(ds, name) for name in table] == [[[b"a"], [], [b"b"]]] * 4


def test_a_map_whose_values_are_all_missing(opened):
    maps = pa.array([[("a", None)] * n for n in (3, 3, 1)], pa.map_(pa.string(), pa.null()))
    assert column(opened({"x": maps}))[2] == {"key": [b"a"], "value": [[]]}


@pytest.mark.parametrize("store", ["local", "remote"])
def test_partitions_are_columns(store, tmp_path):
    table = pa.table({"x": [1, 2, 3], "year": [2020, 2021, 2022], "place": ["a/b c", "7", None]})
    pq.write_to_dataset(table, folder := tmp_path / "seed=1", ["year", "place"])
    (folder / "_SUCCESS").touch()
    (folder / "_temporary").mkdir()
    parquet(table, folder / "_temporary/unfinished")
    files = sorted(folder.glob("year*/*/*"))
    if store == "remote":
        fsspec.filesystem("memory").put(str(folder), url := f"memory://{uuid.uuid4().hex}/seed=1", True)
        folder, files = url, [f"{url}/{path.relative_to(folder)}" for path in files]
    rows = [
        {"x": n + 1, "year": 2020 + n, "place": place} for n, place in enumerate([[b"a/b c"], [b"7"], []])
    ]
    for given in (folder, f"{folder}/**/*.parquet", iter(files)):
        assert list(map(plain, fl.read(given))) == rows
    assert sorted(column(fl.read(folder, ["year"]).shuffle(), "year")) == [2020, 2021, 2022]
    assert list(map(plain, fl.read(f"{folder}/year=2021"))) == [{"x": 2, "place": 7}]


@pytest.mark.parametrize("junk", [(b"\x15\4\x19", b"\x15\6\x19"), (b"name", b"n\xffme")])
def test_a_damaged_footer_is_named(junk, tmp_path):
    path = pathlib.Path(parquet(pa.table({"name": [1]}), tmp_path / "a"))
    path.write_bytes(path.read_bytes().replace(*junk))  # The type of the column's chunk, or its name.
    with pytest.raises(fl.DataError, match="is damaged") as caught:
        fl.read(path)
    assert caught.value.path == str(path)


def test_damage_in_a_sampled_row_group_can_be_skipped(tmp_path):
    path = parquet(pa.table({"x": [[], [1], [2], []]}), tmp_path / "a")  # Empty lists are looked into.
    with open(path, "r+b") as file:
        file.write(b"PAR1" + b"\xff" * 8)
    assert column(fl.read(path, on_error="skip")) == [[2], []]


def test_a_remote_batch_takes_one_request(tmp_path, web):
    table = pa.table({"x": range(40), "text": ["a" * 20_000] * 40, "y": range(40)})
    data = pathlib.Path(ipc(table, tmp_path / "a", pa.ipc.new_file)).read_bytes()
    assert len(ds := fl.read(web.put("a.arrow", data))) == 40
    web.requests.clear()
    assert column(ds) == list(range(40)) and len(web.requests) < 30


def test_a_glob_reads_the_folders_that_spark_names_as_files(tmp_path):
    (tmp_path / "b.parquet").mkdir()
    parquet(pa.table({"x": [1]}), tmp_path / "a"), parquet(pa.table({"x": [2]}), tmp_path / "b.parquet/part")
    assert column(fl.read(tmp_path / "*.parquet")) == column(fl.read(tmp_path / "**/*.parquet")) == [1, 2]


def test_what_a_hugging_face_map_leaves_in_a_folder_is_not_data(tmp_path):
    for name in ("data-00000-of-00001", "cache-0123456789abcdef", "cache-0123456789abcdef_00000_of_00002"):
        ipc(pa.table({"x": [1]}), tmp_path / name)
    assert column(fl.read([tmp_path])) == column(fl.read(tmp_path / "*.arrow")) == [1]
    assert column(fl.read(tmp_path / "cache-*.arrow")) == [1, 1]


@pytest.mark.parametrize("nested", [lambda time: time, lambda time: [{"at": time}]])
def test_an_int96_time_does_not_wrap(nested, tmp_path):
    times = [nested(datetime.datetime(year, 1, 1)) for year in (1970, 9999)]
    table = pa.table({"x": times, "n": [1, 2]})
    pq.write_table(table, tmp_path / "a.parquet", 1, use_deprecated_int96_timestamps=True)
    with pytest.raises(fl.DataError, match="not from 1678 to 2261") as caught:
        list(fl.read(tmp_path))
    assert caught.value.record == 1 and column(fl.read(tmp_path, ["n"]), "n") == [1, 2]


def test_a_delta_tables_folder_is_refused(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    parquet(pa.table({"x": [1]}), tmp_path / "replaced")
    with pytest.raises(fl.DataError, match=r"(?s)a Delta table.*file_uris"):
        fl.read_parquet(tmp_path)


def test_the_types_of_an_empty_part_do_not_count(tmp_path):
    empty = parquet(pa.table({"x": pa.array([], "float64")}), tmp_path / "a")
    parquet(pa.table({"x": ["a"]}), tmp_path / "b")
    assert column(fl.read(tmp_path)) == [b"a"] and fl.read(empty).spec == {"x": "float64[]"}


def test_a_missing_float_is_nan_and_a_default_fills_the_others(opened):
    table = {"x": [1.5, None, 2.0], "n": [1, None, 3], "s": ["a", "b", None]}
    np.testing.assert_array_equal(column(opened(table)), [1.5, np.nan, 2])
    ds = opened(table, {"n": fl.Feature("int8[]", default=-1), "s": fl.Feature("bytes[]", default=b"?")})
    assert (column(ds, "n"), column(ds, "s")) == ([1, -1, 3], [b"a", b"b", b"?"])
    with pytest.raises(fl.DataError, match="the value is missing") as caught:
        list(opened(table, {"n": "int64[]"}))
    assert (caught.value.record, caught.value.feature) == (1, "n")
    assert column(opened(table, {"n": "int64[]"}, on_error="skip"), "n") == [1, 3]


def test_a_declared_shape_is_held_to(opened):
    table = {"x": [[1.0, 2, 3, 4], [5, 6, 7, 8], [9.0]]}
    with pytest.raises(fl.DataError, match=r"expected float32\[2, 2\]") as caught:
        list(opened(table, {"x": "float32[2, 2]"}))
    assert caught.value.record == 2
    assert column(opened(table, {"x": "float32[2, 2]"}, on_error="skip"))[1] == [[5, 6], [7, 8]]


def test_a_column_that_cannot_be_a_leaf_is_an_error_only_if_it_is_used():
    ds = fl.from_arrow(pa.table({"x": [1], "span": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}))
    assert list(ds.map(lambda row: row["x"])) == [1]
    with pytest.raises(fl.DataError, match="month_day_nano_interval cannot be a leaf") as caught:
        list(ds)
    assert caught.value.feature == "span"


@pytest.mark.parametrize("write", [parquet, ipc])
def test_schemas_that_differ_are_merged_or_refused_by_file_and_column(write, tmp_path):
    write(pa.table({"x": pa.array([1], "int32"), "y": [1], "z": [1]}), tmp_path / "a")
    second = write(pa.table({"y": ["one"], "x": [2**40]}), tmp_path / "b")
    assert list(map(plain, fl.read(tmp_path, ["x", "z"]))) == [{"x": 1, "z": [1]}, {"x": 2**40, "z": []}]
    with pytest.raises(fl.DataError, match="text here, but int64 before") as caught:
        list(fl.read(tmp_path))
    assert (caught.value.path, caught.value.feature) == (second, "y")


def test_a_column_that_only_an_unsampled_file_has_is_not_lost(tmp_path):
    for number in range(40):
        parquet(
            pa.table({"x": [number], **({"late": [7]} if number == 1 else {})}), tmp_path / f"{number:02}"
        )
    with pytest.raises(fl.DataError, match="not among those that were found") as caught:
        list(fl.read(tmp_path))
    assert caught.value.path.endswith("01.parquet") and caught.value.feature == "late"
    assert column(fl.read(tmp_path, {"late": fl.Feature("int64[]", default=0)}), "late")[:3] == [0, 7, 0]


def test_gaps_are_found_where_the_footer_does_not_tell(tmp_path):
    table = pa.table({"n": [1, 2, 3, 4, 5, None], "x": [[], [1], [], [3], [None], None]})
    pq.write_table(table, tmp_path / "bare.parquet", 2, write_statistics=False)
    ds = fl.read(tmp_path)
    assert column(ds, "n")[4:] == [[5], []] and column(ds)[3:] == [[[3]], [[]], []]


def test_hugging_face_features_give_bytes_and_class_names(opened):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    table = pa.table({"image": [{"bytes": b"PNG", "path": "a.png"}], "label": [1]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    ds = opened(table)
    assert list(map(plain, ds)) == [{"image": b"PNG", "label": 1}] and ds.class_names == ["cat", "dog"]
    assert column(opened(table, ["image/path"]), "image/path") == [b"a.png"]


@pytest.mark.parametrize("read", [fl.read_parquet, fl.read_arrow])
def test_another_kind_of_file_is_named_as_such(read, tmp_path):
    (tmp_path / "page").write_text("<html>Please sign in</html>")
    with pytest.raises(fl.DataError, match=r"this is not an? (Parquet|Arrow) file.*<html>"):
        read(tmp_path / "page")


def test_from_arrow_takes_only_tables():
    with pytest.raises(fl.ArgumentError, match=r"pyarrow\.table\(frame\)"):
        fl.from_arrow({"x": [1]})
    assert list(fl.from_arrow(pa.table({"x": pa.array([], "int8")}))) == []


@pytest.mark.slow
def test_a_datasets_dataset_is_read_as_selected_and_as_saved(tmp_path):
    datasets = pytest.importorskip("datasets")
    data = {"x": list(range(50)), "label": [n % 2 for n in range(50)], "grid": np.ones((50, 2, 3))}
    whole = datasets.Dataset.from_dict(data).cast_column("label", datasets.ClassLabel(names=["a", "b"]))
    whole = whole.cast_column("grid", datasets.Array2D((2, 3), "float32"))
    some = whole.shuffle(0).filter(lambda row: row["label"]).select(range(3, 20))
    datasets.DatasetDict(train=some).save_to_disk(tmp_path / "saved", num_shards={"train": 2})
    saved = datasets.load_from_disk(tmp_path / "saved")["train"]
    saved.map(lambda row: {"x": 0})  # It leaves a cache among the data.
    some.to_parquet(tmp_path / "some.parquet")
    readers = [fl.from_arrow(some), fl.from_arrow(saved), fl.read(tmp_path / "some.parquet")]
    for ds in (*readers, fl.read_arrow(tmp_path / "saved/train"), fl.read(tmp_path / "saved/train")):
        assert list(map(plain, ds)) == some.to_list() and ds.class_names == ["a", "b"]
        assert ds.spec["grid"] == "float32[2, 3]"
    assert fl.from_arrow(some.with_format("numpy", ["x"])).spec == {"x": "int64[]"}
    with pytest.raises(fl.ArgumentError, match="has a transform"):
        fl.from_arrow(some.with_transform(dict))
    with pytest.raises(fl.DataError, match="holds the splits 'train'"):
        fl.read_arrow(tmp_path / "saved")


def flat(value):
    """All the values within, in order, but for those that are missing."""
    if isinstance(value, dict | list | tuple):
        return [
            each for inner in (value.values() if isinstance(value, dict) else value) for each in flat(inner)
        ]
    value = value.encode() if isinstance(value, str) else value
    return (
        [] if value is None or value != value else [float(value) if type(value) is decimal.Decimal else value]
    )


def test_other_peoples_files_have_the_values_that_pyarrow_finds(shared):
    paths = sorted((shared / "formats").glob("parquet/*/*.parquet"))
    assert paths
    for path in paths:
        table, rows = pq.read_table(path), list(map(plain, fl.read(path)))
        for name, array in zip(table.column_names, table.columns, strict=True):
            array = array.cast("int64") if pa.types.is_timestamp(array.type) else array
            for row, expected in zip(rows, array.to_pylist(), strict=True):
                assert sorted(flat(row[name]), key=repr) == sorted(flat(expected), key=repr), (path, name)
    folder = shared / "formats/arrow/xarm_images"
    table = pa.ipc.open_stream(next(folder.glob("*.arrow")).read_bytes()).read_all()
    expected = [row | {"observation.image": row["observation.image"]["bytes"]} for row in table.to_pylist()]
    assert list(map(plain, fl.read_arrow(folder))) == expected


@pytest.mark.parametrize("harm", ["kind", "rows", "batches", "joined"])
def test_arrows_framing_loses_no_batch_silently(harm, tmp_path):
    table, path = pa.table({"x": np.ones(3 * 77)}), tmp_path / "a.arrow"
    with (pa.ipc.new_stream if harm == "joined" else pa.ipc.new_file)(str(path), table.schema) as writer:
        writer.write_table(table, 77)
    data = bytearray(path.read_bytes())
    if harm == "batches":
        data[data.index(b"\3\0\0\0", -10 - data[-10])] = 2
    elif harm != "joined":
        data[data.rindex(b"\3\4\0\x18" if harm == "kind" else b"M\0\0\0\0\0\0\0\0\0\0\0\2")] = 0
    path.write_bytes(data * (1 + (harm == "joined")))
    for use in (len, list):
        with pytest.raises(fl.DataError, match=r"metadata cannot be read|more follows"):
            use(fl.read(path))
