"""Text files as people save them read as clean ones do, or fail naming the cause."""

import bz2
import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats.text import content, lines
from tests.formats.test_conformance import plain

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


@pytest.fixture
def small_sample(monkeypatch):
    """The sample ends at about 64 KB."""
    monkeypatch.setattr(lines, "_SAMPLE", 1000)


def rows(ds):
    """In order, which taking them by number must agree with."""
    found = list(map(plain, ds))
    assert repr(found) == repr([plain(ds[n]) for n in range(len(ds))])
    return found


def failure(read, *args, **options):
    with pytest.raises(fl.DataError) as caught:
        list(read(*args, **options))
    return caught.value


SAVINGS = {
    "clean": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text[:-1],
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
}
TABLE = [{"name": "Zoé, A".encode(), "size": 1.5, "n": 1}, {"name": b'a "b"]', "size": -2.0, "n": 20}]
OBJECTS = [row | {"name": row["name"].decode()} for row in TABLE]
JSONL = "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in OBJECTS)
CSV = 'name,size,n\n"Zoé, A",1.5,1\n"a ""b""]",-2,20\n'
FORMATS = [(fl.read_text, "é\n\n b\n", ["é".encode(), b"", b" b"]), (fl.read_jsonl, JSONL, TABLE)]
FORMATS.append((fl.read_csv, CSV, TABLE))


@pytest.mark.parametrize("saving", SAVINGS)
def test_how_a_file_was_saved_changes_nothing(saving, saved):
    for read, text, expected in FORMATS:
        assert rows(read(saved(SAVINGS[saving](text), read.__name__))) == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_read_once_it_is_named(encoding, saved):
    for read, text, expected in FORMATS:
        path = saved(text.encode(encoding), read.__name__)
        assert "not UTF-8" in str(error := failure(read, path)) and "encoding=" in error.advice
        assert rows(read(path, encoding=encoding)) == expected


@pytest.mark.parametrize(
    "text", [json.dumps(OBJECTS), f" \n{json.dumps(OBJECTS, indent=2)}\n", JSONL.replace("\n", " \n\n\t\n")]
)
def test_a_json_array_and_blank_lines(text, saved):
    assert rows(fl.read(saved(text, "data.json"))) == TABLE


def test_an_array_that_is_cut_between_items_is_not_a_short_epoch(saved):
    assert "never closed" in failure(fl.read_jsonl, saved('[{"a": [1]}, {"a": [2]}')).problem


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('name;size;n\nZoé, A;1.5;1\n"a ""b""]";-2;20\n', {}),
        ('sep=;\nname;size;n\nZoé, A;1,5;1\n"a ""b""]";-2;20\n', {"decimal": ","}),
        ('name\tsize\tn\nZoé, A\t1.5\t1\na "b"]\t-2\t20\n', {"quote": None}),
        ('\n,,\nname,size,n,\n\n"Zoé, A", +1.5 ,1,\n,,,\n"a ""b""]",-2,20,\n  \n', {}),
        (f"Our survey\n\n{CSV}", {"header": 3}),
        (CSV.replace("n\n", "n\n,cm,count\n") + "Total,-0.5,21\n", {"skip_first": 1, "skip_last": 1}),
    ],
)
def test_dialects_of_csv(text, options, saved):
    assert rows(fl.read_csv(saved(text), **options)) == TABLE


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CSV.replace("n\n", "n\n,cm,count\n"), "looks like units.*skip_first=1"),
        (CSV.replace("n\n", "n\n,-,\n"), "looks like units"),
        (CSV + "Total,-0.5,21\n", "record 2.*skip_last=1"),
        (b"PK\3\4\x14\0", "a zip file or a workbook, and not text"),
        (CSV + CSV, "header is repeated"),
        (f"Our survey\n{CSV}", "header has 1 cell, but this row has 3.*header=LINE"),
        ("1,2\n3,4\n", "looks like data.*header=0"),
        ("a,a\n3,4\n", "'a' twice"),
        ("a,,b\n3,4,5\n", "column 2 has values, but no name"),
        ("a;b\n1,5;2\n", "'1,5' is not a plain number.*decimal"),
        ("a;b\n1.500;2\n", "'1.500' is not a plain number"),
        ("a,b\n1,x\n2,y\nlost,z\n", "expected an integer, but the cell is 'lost'.*record 2, .*feature 'a'"),
        ("a,b\n1,x\n2,y\n3\n", "2 cells, but this row has 1.*record 2"),
        ('a,b\n1,x\n2,y\n3,"z\n4,w\n', "never closed.* in 2 lines.*record 2"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused(text, words, saved):
    with pytest.raises(fl.DataError, match=f"(?s){words}"):
        list(fl.read_csv(saved(text)))


def test_a_csv_column_becomes_numbers_only_if_that_loses_nothing(saved):
    text = f"zip,long,n,x,ok,day,note\n007,{2**70},1,NA,true,2020-01-02,NA\n12,1,,2.0,FALSE,2020-01-03,\n"
    first, second = rows(ds := fl.read_csv(path := saved(text)))
    texts = dict.fromkeys(["zip", "long", "day", "note"], "bytes[]")
    assert ds.spec == texts | {"n": "int64[?]", "x": "float64[]", "ok": "bool[]"}
    assert (first["zip"], first["n"], first["note"], np.isnan(first["x"])) == (b"007", [1], b"NA", True)
    assert (second["n"], second["x"], second["ok"], second["note"]) == ([], 2, False, b"")
    features = {"zip": "int16[]", "n": fl.Feature("float32[]", default=-1), "x": None}
    assert rows(fl.read_csv(path, features, text=["x"]))[1] == {"zip": 12, "n": -1, "x": b"2.0"}
    assert rows(fl.read_csv(saved("1,x\n", "bare"), header=0)) == [{"column_1": 1, "column_2": b"x"}]
    with pytest.raises(fl.ArgumentError, match="Did you mean 'note'"):
        fl.read_csv(path, text=["notes"])


@pytest.mark.parametrize(("cell", "delimiter"), [("007", ","), ("-07", ","), ("0x10", ","), ("1.000", ";")])
def test_a_late_cell_that_only_resembles_an_integer_is_named(cell, delimiter, saved, small_sample):
    path = saved(("a,b\n" + f"0,{'x' * 1000}\n" * 100 + f"{cell},y\n").replace(",", delimiter))
    error = failure(fl.read_csv, path)
    assert (error.record, error.feature) == (100, "a") and cell in error.problem
    assert rows(fl.read_csv(path, ["a"], text=["a"]))[-1] == {"a": cell.encode()}


def test_codes_that_are_mostly_numbers_are_text(saved):
    codes = [f"PC {n}" if n % 5 == 0 else str(n) for n in range(100)]
    assert rows(fl.read_csv(saved("\n".join(["ticket", *codes])))) == [{"ticket": c.encode()} for c in codes]


def test_each_csv_has_its_own_header(saved, tmp_path):
    for name, text in {"a": "x,y\n1,p\n", "b": "y;x;z\nq;2.5;7\n", "c": "x,y\n", "d": ""}.items():
        saved(text, f"{name}.csv")
    assert rows(fl.read(tmp_path)) == [{"x": 1, "y": b"p", "z": []}, {"x": 2.5, "y": b"q", "z": [7]}]


def test_json_keeps_its_values_exactly(saved):
    objects = [
        {"day": "2020-01-02", "hash": 2**64 - 1, "huge": 2**70, "x": 1, "meta": {"tags": []}, "turns": []},
        {"day": "2020-01-03", "hash": 1, "huge": 2, "x": 0.1, "meta": {"tags": ["a"], "n": 4}},
    ]
    objects[1]["turns"] = [{"role": "user", "ids": [1, 2]}]
    first, second = rows(ds := fl.read_jsonl(saved("\n".join(map(json.dumps, objects)))))
    assert ds.spec["meta"] == {"tags": "bytes[?]", "n": "int64[?]"}
    assert first == objects[0] | {
        "day": b"2020-01-02",
        "huge": b"%d" % 2**70,
        "meta": {"tags": [], "n": []},
        "turns": {"role": [], "ids": []},
    }
    assert (second["x"], second["turns"]) == (0.1, {"role": [b"user"], "ids": [[1, 2]]})


@pytest.mark.parametrize(
    ("line", "words", "feature"),
    [
        ('{"a": 1} {"a": 2}', "not one JSON object: Extra data", None),
        ("null", "it is null", None),
        ('{"a": 1, "a": 2}', "the key 'a' twice", None),
        ('{"a": "1", "b": "x"}', 'expected an int64, as in a sample, but got "1"', "a"),
        ('{"a": 1.5, "b": "x"}', "but got 1.5", "a"),
        ('{"a": 1, "b": "\\ud800"}', "half of a surrogate pair", "b"),
        ('{"b": "x"}', "the value is missing", "a"),
        ('{"a": 1, "b": "x", "c": 3}', "not among those that were found", "c"),
    ],
)
def test_a_line_that_is_unlike_the_sample_is_named(line, words, feature, saved, small_sample):
    good = '{"a": 1, "b": "%s"}\n' % ("x" * 1000)
    error = failure(fl.read_jsonl, path := saved(f"{good * 100}{line}\n{good}"))
    assert words in error.problem
    assert (error.record, error.offset, error.feature) == (100, 100 * len(good), feature)
    assert len(list(fl.read_jsonl(path, on_error="skip"))) == 101


def test_an_object_that_is_empty_in_the_sample_loses_no_later_key(saved, small_sample):
    good = json.dumps({"a": {"b": {}}, "c": "x" * 1000}) + "\n"
    error = failure(fl.read_jsonl, saved(good * 100 + good.replace("{}", '{"late": 1}')))
    assert (error.record, error.feature) == (100, "a/b/late")


def test_a_value_among_lists_is_read_as_the_error_advises(saved):
    path = saved('{"a": [1]}\n{"a": []}\n{"a": "x"}')
    assert "text=['a']" in failure(fl.read_jsonl, path).advice
    assert rows(fl.read_jsonl(path, text=["a"])) == [{"a": [b"1"]}, {"a": []}, {"a": [b"x"]}]


def test_declarations_reach_past_the_sample(saved, small_sample):
    last = {"x": 0.5, "any": [{"k": 1}], "late": [1, 2], "none": 3}
    path = saved(f"{json.dumps({'x': 1, 'any': 'x' * 1000, 'none': None})}\n" * 100 + json.dumps(last))
    features = {"x": "float32[]", "late": fl.Feature("int8[?]", default=[]), "any": None}
    features["none"] = fl.Feature("int64[]", default=0)
    *_, before, found = map(plain, fl.read_jsonl(path, features, text=["any"]))
    assert found == last | {"any": b'[{"k": 1}]'} and (before["late"], before["none"]) == ([], 0)


def test_a_folders_metadata_is_not_read_as_lines(saved, tmp_path):
    saved(JSONL, "train.jsonl"), saved('{"rows": 2}', "dataset_info.json")
    assert rows(fl.read(tmp_path)) == TABLE


def test_a_record_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(content, "_LONGEST", 1 << 20)
    assert "longer than the limit of 1 MiB" in failure(fl.read_text, saved("x" * (5 << 20))).problem


@settings(max_examples=12)
@given(
    st.lists(st.lists(st.text('ab,"\n\r\\]{é '), min_size=2, max_size=2), min_size=1, max_size=4),
    st.integers(1, 9),
)
def test_records_are_those_that_python_finds_wherever_a_read_ends(tmp_path_factory, table, size):
    table, folder = [{"a": f"{a}x", "b": f"{b}y"} for a, b in table], tmp_path_factory.mktemp("cut")
    csv.writer(text := io.StringIO()).writerows([("a", "b"), *(row.values() for row in table)])
    (folder / "t.csv").write_bytes(data := text.getvalue().encode())
    (folder / "t.json").write_text(json.dumps(table, indent=1))
    expected = [{name: cell.encode() for name, cell in row.items()} for row in table]
    with pytest.MonkeyPatch.context() as patch:
        more = content.Content.more
        patch.setattr(content.Content, "more", lambda self, _=0: more(self, size))
        assert rows(fl.read(folder / "t.csv")) == rows(fl.read(folder / "t.json")) == expected
        assert rows(fl.read_text(folder / "t.csv")) == data.splitlines()


def test_other_peoples_files(shared):
    def encoded(value):
        if isinstance(value, dict):
            return {key: encoded(each) for key, each in value.items()}
        return value.encode() if isinstance(value, str) else value

    for name in ("cc_en_head-0091.jsonl.gz", "test.jsonl.zst", "lorem_ipsum_without_last_newline.jsonl"):
        path = shared / "formats/jsonl" / name
        assert rows(fl.read(path)) == [
            encoded(json.loads(n)) for n in pa.input_stream(path).read().splitlines()
        ]
    path = shared / "formats/csv/penguins_raw.csv"
    expected = csv.DictReader(path.read_text().splitlines())
    for row, cells in zip(map(plain, fl.read(path)), expected, strict=True):
        mass = cells["Body Mass (g)"]
        assert row["Stage"] == cells["Stage"].encode()
        assert row["Body Mass (g)"] == ([] if mass == "NA" else [int(mass)])


@pytest.mark.parametrize(("name", "top", "row"), [("a.csv", "x\n", "%s\n"), ("a.jsonl", "", '{"x": %s}\n')])
def test_a_late_integer_is_not_rounded_to_a_float(saved, small_sample, name, top, row):
    path = saved(top + row % (1 / 3) * 4000 + row % 1e300 + row % 2**60 + row % (2**53 + 1), name)
    error = failure(fl.read, path)
    assert (error.record, error.feature) == (4002, "x") and "would be rounded" in str(error)
    assert fl.read(path, {"x": "float64[]"})[4002]["x"] == 2**53


@pytest.mark.parametrize(("name", "top", "row"), [("a.csv", "x\n", "%s\n"), ("a.jsonl", "", '{"x": %s}\n')])
def test_partition_folders_give_columns(tmp_path, saved, name, top, row):
    for folder, values in {"year=1/to=a%20b": [1, 2], "year=__HIVE_DEFAULT_PARTITION__/to=c": [3]}.items():
        (tmp_path / "run=7" / folder).mkdir(parents=True)
        saved(top + "".join(row % x for x in values), f"run=7/{folder}/{name}")
    folder = tmp_path / "run=7"
    assert rows(fl.read(folder))[1:] == [
        {"x": 2, "year": [1], "to": b"a b"},
        {"x": 3, "year": [], "to": b"c"},
    ]
    years = fl.read(folder, {"year": fl.Feature("int8[]", default=-1)})
    assert rows(years) == [{"year": 1}, {"year": 1}, {"year": -1}]
    saved(top + row % 1 + row % '"oops"' + row % 2, f"run=7/year=1/to=a%20b/{name}")
    whole = fl.read(folder, ["x", "to"], on_error="skip").shuffle()
    assert sorted((each["x"], bytes(each["to"])) for each in whole) == [(1, b"a b"), (2, b"a b"), (3, b"c")]
