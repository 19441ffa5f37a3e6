import pickle
import struct

import numpy as np
import pytest

import feedline as fl
from feedline.core.dim import symbols
from feedline.formats.feature import Feature
from feedline.formats.tfrecord import inference
from feedline.formats.tfrecord.schema import Schema
from tests.formats.protos import (
    entry,
    example,
    feature_lists,
    field,
    floats,
    ints,
    parse,
    save,
    strings,
    varint,
)


def read(features, payloads, lists=None):
    return parse(Schema.declared(features, lists), payloads)


def pasted(error):
    """The arguments that an error says to pass."""
    return eval(f"dict({str(error).partition('pass:')[2]})", {"fl": fl})


@pytest.mark.parametrize(
    "payload",
    [
        example(x=ints(1, -2, 300)),
        example(x=field(3, b"\x08\x01", b"\x08" + varint(-2), b"\x08" + varint(300))),
        example(x=field(3, field(1, b"\x01"), b"\x08" + varint(-2), field(1, varint(300, 5)))),
        example(x=floats(9)) + example(x=ints(1, -2, 300)),
        example(x=ints(5) + floats(9) + ints(1) + ints(-2, 300)),
        field(1, field(1, field(2, ints(1)), field(1, b"y"), field(2, ints(-2, 300)), field(1, b"x"))),
        b"\x18\x01" + field(1, field(7), entry("x", field(9), ints(1, -2, 300))) + field(2, b"\xff"),
    ],
    ids=["packed", "unpacked", "mixed", "concatenated", "kinds", "value first", "unknown fields"],
)
def test_every_legal_encoding(payload):
    for spec in ("int64[3]", "int64[?]"):
        assert read({"x": spec}, [example(x=ints(0, 0, 0)), payload]) == {"x": [[0, 0, 0], [1, -2, 300]]}


@pytest.mark.parametrize("bits", [7, 16, 32, 56, 57, 64])
def test_varints_of_every_size_in_runs_of_every_length(bits):
    rng = np.random.default_rng(bits)
    rows = [
        (rng.integers(0, 2**bits, n, np.uint64) >> rng.integers(0, bits, n, np.uint64)).view(int).tolist()
        for n in range(70)
    ]
    assert read({"x": "int64[?]"}, [example(x=ints(*row)) for row in rows]) == {"x": rows}


def test_a_wide_table_with_keys_in_any_order():
    rng = np.random.default_rng(0)
    kinds = [("int64[]", ints, -1), ("float32[]", floats, 0.5), ("bytes[]", strings, b"")]
    keys = {f"{'column_' * (n % 4)}{n}_of_a_table"[: 1 + n]: kinds[n % 3] for n in range(300)}
    rows = [
        {key: [n << n, n / 4, b"%d" % n][kinds.index(keys[key])] for key in rng.permutation(list(keys))[30:]}
        for n in range(58)
    ]
    payloads = [example(**{key: keys[key][1](value) for key, value in row.items()}) for row in rows]
    found = read({key: Feature(spec, default) for key, (spec, _, default) in keys.items()}, payloads)
    assert found == {key: [row.get(key, keys[key][2]) for row in rows] for key in keys}


@pytest.mark.parametrize(
    ("spec", "default", "stored", "wanted"),
    [
        ("uint8[]", 3, ints(255), [255, 3]),
        ("bool[2]", True, ints(0, 1), [[False, True], [True, True]]),
        ("uint64[]", 2**64 - 1, ints(-2), [2**64 - 2, 2**64 - 1]),
        ("float64[]", 0.1, floats(0.5), [0.5, 0.1]),
        ("float32[2, 1]", [[1], [2]], floats(3, 4), [[[3], [4]], [[1], [2]]]),
        ("float32[boxes, 2]", [], floats(1, 2, 3, 4), [[[1, 2], [3, 4]], []]),
        ("int32[2, ?]", [[5], [6]], ints(1, 2, 3, 4), [[[1, 2], [3, 4]], [[5], [6]]]),
        ("bytes[]", "none", strings(b""), [b"", b"none"]),
        ("bytes[?]", [b"a"], strings(), [[], [b"a"]]),
    ],
)
def test_shapes_dtypes_and_defaults(spec, default, stored, wanted):
    assert read({"x": Feature(spec, default=default)}, [example(x=stored), example(y=stored)]) == {
        "x": wanted
    }


@pytest.mark.parametrize(
    ("features", "bad", "message"),
    [
        ({"label": "int64[]"}, example(lable=ints(1)), "no feature 'label'. Did you mean 'lable'"),
        ({"label": "int64[?]"}, example(), r"fl.Feature\('int64\[\?\]', default=\[\]\)"),
        ({"label": "int64[]"}, example(label=b""), "has no value in this record"),
        ({"label": Feature("int64[]", 0)}, example(label=ints()), "has 0 values, not 1"),
        ({"label": "int64[]"}, example(label=ints(1, 2)), r"(?s)has 2 values, not 1.*'int64\[\?\]'"),
        ({"label": "int64[]"}, example(label=floats(1)), r"(?s)stores it as float32.*'float32\[\]'"),
        ({"label": "int8[]"}, example(label=ints(128)), "int8 cannot hold its value 128"),
        ({"label": "uint32[?]"}, example(label=ints(1, -1)), "uint32 cannot hold its value -1"),
        ({"label": "int64[]"}, feature_lists(label=[ints(1)]), "Declare it in feature_lists"),
    ],
)
def test_a_record_that_does_not_fit_is_named(tmp_path, features, bad, message):
    good = example(label=ints(1))
    path = save(tmp_path / "data", [good, good, bad, example()])
    with pytest.raises(fl.DataError, match=message) as caught:
        list(fl.read_tfrecords(path, features))
    error = caught.value
    assert (error.path, error.record, error.offset, error.feature) == (path, 2, 2 * (len(good) + 16), "label")


def test_the_first_bad_row_is_the_one_named():
    features = {"a": "int64[n, 2]", "b": "uint8[n]"}
    good, late = example(a=ints(1, 2), b=ints(1)), example()
    for bad, message in [
        (
            example(a=ints(1, 2), b=ints(1, 2)),
            "share the size 'n', but in this record it is 1 for 'a' and 2 for 'b'",
        ),
        (example(a=ints(1, 2, 3), b=ints(1)), "has 3 values, not a multiple of 2"),
        (b"plain text", "read_records"),
    ]:
        with pytest.raises(fl.DataError, match=message) as caught:
            read(features, [good, bad, late])
        assert caught.value.row == 1


def test_feature_lists():
    payloads = [
        example(n=ints(1)) + feature_lists(n=[ints(1, 2), b"", ints(3)], f=[floats(1, 2)], s=[strings(b"a")]),
        example(n=ints(2)) + feature_lists(n=[], s=[strings(b"b"), field(1, field(8), field(1, b"c"))]),
    ]
    lists = {"ns": Feature("int16[steps, *]", key="n"), "f": Feature("float32[?, 2]", []), "s": "bytes[?]"}
    assert read({"n": "int64[]"}, payloads, lists) == {
        "n": [1, 2], "ns": [[[1, 2], [], [3]], []], "f": [[[1, 2]], []], "s": [[b"a"], [b"b", b"c"]],
    }  # fmt: skip
    for lists, message, row in [
        ({"n": "int64[?, 2]"}, "a step has 0 values, not 2", 0),
        ({"s": "bytes[1]"}, "has 2 steps", 1),
        ({"f": "int64[?, 2]"}, "stores it as float32", 0),
        ({"f": "float32[?, 2]"}, "no feature 'f'", 1),
    ]:
        with pytest.raises(fl.DataError, match=message) as caught:
            read(None, payloads, lists)
        assert caught.value.row == row


@pytest.mark.parametrize(
    ("features", "lists", "message"),
    [
        ({"x": "int64"}, None, "cannot declare feature 'x': 'int64' is not a spec"),
        ({"x": "uint8[h, w]"}, None, "cannot tell the 2 unknown sizes"),
        ({"x": "int64[?, *]"}, None, "Declare it in feature_lists"),
        ({"x": "int64[2*n]"}, None, "cannot be arithmetic"),
        ({"x": "complex64[]"}, None, "no list in a record holds complex64"),
        (None, {"x": "int64[]"}, "lacks the first axis"),
        (None, {"x": "int64[?, ?]"}, r"write 'int64\[steps, \*\]'"),
        ({"x": "int64[]"}, {"x": "int64[?]"}, "in both features and feature_lists"),
        ({}, None, "no feature is declared"),
    ],
)
def test_bad_declarations(features, lists, message):
    with pytest.raises(fl.ShapeError, match=message):
        Schema.declared(features, lists)


@pytest.mark.parametrize(
    ("spec", "default"),
    [("int64[]", 0.5), ("uint8[]", -1), ("int64[?]", 0), ("int64[3]", [1]), ("bytes[]", 0)],
)
def test_a_default_must_fit(spec, default):
    with pytest.raises(fl.ShapeError, match="does not fit"):
        Feature(spec, default=default)


def test_sizes_are_shared_by_name_know_their_feature_and_pickle():
    schema = pickle.loads(
        pickle.dumps(Schema.declared({"a": "int64[n]", "b": Feature("float32[n]", []), "c": "bytes[?]"}))
    )
    a, b, c = (spec.shape[0] for spec in schema.specs.values())
    assert a == b != c
    assert [next(symbols(size)).feature for size in (a, c)] == ["a", "c"]
    assert parse(schema, [example(a=ints(), c=strings(b"x"))]) == {"a": [[]], "b": [[]], "c": [[b"x"]]}


def test_the_rules_of_inference(tmp_path):
    shared = {"one": ints(1), "three": floats(1, 2, 3), "never": b"", "empty": ints()}
    payloads = [
        example(**shared, varies=strings(b"a"), rare=ints(4))
        + feature_lists(one=[ints(1)], rows=[floats(1)]),
        example(**shared, varies=strings(b"a", b"b")) + feature_lists(rows=[floats(), floats(1, 2)]),
    ]
    save(tmp_path / "empty-shard", [])
    save(tmp_path / "records", payloads)
    ds = fl.read_tfrecords(tmp_path)
    assert ds.spec == {
        "one": "int64[]", "three": "float32[3]", "never": "bytes[?]", "empty": "int64[?]",
        "varies": "bytes[?]", "rare": "int64[?]", "one_list": "int64[steps]", "rows": "float32[steps, *]",
    }  # fmt: skip
    assert [(e["rare"].tolist(), e["one_list"].tolist()) for e in ds] == [([4], [1]), ([], [])]
    assert fl.read_tfrecords(tmp_path, ["rare", "rows"]).spec == {
        "rare": "int64[?]",
        "rows": "float32[steps, *]",
    }
    with pytest.raises(fl.ShapeError, match=r"no feature 'thre'\. Did you mean 'three'"):
        fl.read_tfrecords(tmp_path, ["thre"])


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (example(x=ints(1, 2), y=ints(1)), "has 2 values, not 1"),
        (example(y=ints(1)), "no feature 'x'"),
        (example(x=ints(1), y=ints(1), z=floats(1)), "feature 'z' that was not expected"),
        (example(x=ints(1), y=ints(1)) + feature_lists(x=[ints(1)]), "feature 'x' that was not expected"),
        (example(x=floats(1), y=ints(1)), "No spec fits 'x'"),
    ],
)
def test_a_record_outside_the_sample_prints_features_that_work(tmp_path, monkeypatch, odd, message):
    monkeypatch.setattr(inference, "_EVERYTHING", 0)
    monkeypatch.setattr(inference, "_SAMPLE", 0)
    usual = [example(x=ints(1), y=ints(1))] * 2000
    path = save(tmp_path / "data", [*usual, odd, *usual])
    ds = fl.read_tfrecords(path)
    with pytest.raises(fl.DataError, match=message) as caught:
        list(ds)
    assert caught.value.record == 2000
    assert len(list(fl.read_tfrecords(path, **pasted(caught.value)))) == 4001


@pytest.mark.parametrize("indexed", [0, 1 << 30])
def test_the_sample_is_spread_over_the_files(tmp_path, monkeypatch, indexed):
    for name, value in {"_EVERYTHING": 0, "_SAMPLE": 0, "_INDEXED": indexed}.items():
        monkeypatch.setattr(inference, name, value)
    for number in range(40):
        save(tmp_path / f"part{number:02}", [example(x=ints(*range(1 + (number == 39))))] * 50)
    assert fl.read_tfrecords(tmp_path).spec == {"x": "int64[?]"}


def test_inference_goes_past_damage_that_is_to_be_skipped(tmp_path):
    path = save(tmp_path / "data", [b"junk", example(x=ints(1)), b"junk", example(x=ints(2, 3))])
    assert [e["x"].tolist() for e in fl.read_tfrecords(path, on_error="skip")] == [[1], [2, 3]]
    with pytest.raises(fl.DataError, match=r"(?s)not an Example.*record 0.*read_records"):
        fl.read_tfrecords(path)


def test_parse_example_on_bytes_on_elements_and_on_batches(tmp_path):
    payloads = [example(x=ints(n), ids=ints(*range(n))) for n in range(3)]
    features = {"x": "int32[]", "ids": "int64[?]"}
    assert fl.parse_example(payloads[2], features)["ids"].tolist() == [0, 1]
    records = fl.read_records(save(tmp_path / "data", [*payloads, b"junk"]))
    ds = records.take(3).map(lambda payload: fl.parse_example(payload, features))
    assert ds.spec == features
    assert [element["x"] for element in ds] == [0, 1, 2]
    batches = records.batch(3, drop_remainder=True).map(lambda payloads: fl.parse_example(payloads, features))
    assert batches.spec == {"x": "int32[3]", "ids": "int64[3, *]"}
    assert batches.first()["ids"].tolist() == [[], [0], [0, 1]]
    with pytest.raises(fl.DataError, match=r"(?s)not an Example.*record 3"):
        list(records.map(lambda payload: fl.parse_example(payload, features)))


def tensor(dtype, shape, *fields):
    return (
        b"\x08"
        + varint(dtype)
        + field(2, *(field(2, b"\x08" + varint(size)) for size in shape))
        + b"".join(fields)
    )


@pytest.mark.parametrize(
    ("payload", "spec", "message"),
    [
        (tensor(1, [1], field(4, struct.pack("<f", 1))), "int64[1]", r"this tensor is float32\[1\]"),
        (tensor(4, [1, 2], field(4, b"ab")), "uint8[n, n]", r"this tensor is uint8\[1, 2\]"),
        (tensor(4, [3], field(4, b"ab")), "uint8[?]", r"shape \[3\], but holds 2 bytes"),
        (tensor(4, [2**40, 2**40], field(7, b"\x01")), "uint8[?, ?]", "but holds 1 value"),
        (tensor(1, [1], field(6, bytes(4))), "float32[1]", "float32 tensor lists values of another type"),
        (b"raw pixels", "uint8[?]", "fl.decode_raw"),
    ],
)
def test_a_tensor_that_does_not_fit(payload, spec, message):
    with pytest.raises(fl.DataError, match=message):
        fl.parse_tensor(payload, spec)
