import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, ragged, spec_of, strings


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "<u2", ">u2", ">f4", "float32", "int64", "complex128", "bool"]
)
def test_decode_raw_reads_what_tobytes_wrote(dtype):
    rows = [row.tobytes() for row in ragged(dtype, [3, 0, 5, 1])]
    native = np.dtype(dtype).newbyteorder("=")
    assert_like_numpy(
        lambda data: fl.decode_raw(data, dtype),
        "bytes[]",
        rows,
        lambda data: np.frombuffer(data, dtype).astype(native),
    )


def test_byte_order_and_booleans():
    assert fl.decode_raw(b"\1\0", "uint16").tolist() == [1]
    assert fl.decode_raw(b"\1\0", "uint16", little_endian=False).tolist() == [256]
    assert fl.decode_raw(b"\0\2", "bool").view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize("optimize", [True, False])
def test_values_that_lie_unaligned_in_a_file(tmp_path, optimize):
    arrays = ragged("float32", [2, 3, 1, 4], 3)
    fl.write_tfrecords(
        tmp_path / "a.tfrecords", [{"a": b"x" * n, "b": a.tobytes()} for n, a in enumerate(arrays)]
    )
    ds = fl.read_tfrecords(tmp_path / "a.tfrecords").with_options(optimize=optimize)
    turned = ds.map(lambda row: fl.decode_raw(row["b"], "float32").reshape(-1, 3).T)
    assert [each.T.tolist() for each in turned] == [each.tolist() for each in arrays]
    assert [each.tolist() for each in turned.map(np.transpose)] == [each.tolist() for each in arrays]


def test_an_array_of_strings_gains_an_axis():
    rows = [strings(b"abcd", b"efgh"), strings(), strings(b"ij")]
    expected = {2: [[0x6261, 0x6463], [0x6665, 0x6867]], 0: np.empty((0, 0)), 1: [[0x6A69]]}
    assert_like_numpy(
        lambda x: fl.decode_raw(x, "uint16"),
        "bytes[?]",
        rows,
        lambda x: np.array(expected[len(x)], np.uint16),
    )
    error = guard_error(
        lambda x: fl.decode_raw(x, "uint8"), "bytes[?]", [*rows, strings(b"a", b"bc")], "1 and 2 bytes"
    )
    assert error.record == 3


def test_fixed_length_pads_and_cuts():
    assert spec_of(lambda x: fl.decode_raw(x, "int16", fixed_length=6), "bytes[n]") == "int16[n, 3]"
    assert fl.decode_raw([b"a", b"bcde", b""], "uint8", fixed_length=2).tolist() == [
        [97, 0],
        [98, 99],
        [0, 0],
    ]
    with pytest.raises(fl.ShapeError, match="counts bytes"):
        fl.decode_raw(b"", "int32", fixed_length=6)


def test_mistakes():
    error = guard_error(
        lambda x: fl.decode_raw(x, "int32"), "bytes[]", [b"abcd", b"abcde"], "5 bytes as int32"
    )
    assert error.record == 1
    with pytest.raises(fl.ShapeError, match="holds numbers already"):
        fl.decode_raw(np.zeros(3), "uint8")
