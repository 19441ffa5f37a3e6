"""What is their own in `read_npy`, `read_binary` and `read_tokens`. The rest is in the conformance suite."""

import struct

import numpy as np
import pytest

import feedline as fl
from tests.formats.cases.arrays import megatron_documents, write_megatron
from tests.formats.test_conformance import plain

pytestmark = pytest.mark.usefixtures("cache")

GRID = np.arange(24).reshape(4, 3, 2)


def check(ds, expected):
    """In order, and by number."""
    assert list(map(plain, ds)) == list(map(plain, expected))
    assert [plain(ds[n]) for n in (len(ds) - 1, 0)] == [plain(expected[-1]), plain(expected[0])]


def test_real_files(shared):
    folder = shared / "formats"
    arrays, corpora = list(folder.glob("npy/*.npy")), list(folder.glob("tokens/megatron/*.bin"))
    assert arrays and corpora
    for path in arrays:
        check(fl.read(path), np.load(path))
    for path in corpora:
        check(fl.read_tokens(path), megatron_documents(path))
    tokens = np.fromfile(path := folder / "tokens" / "nanogpt" / "val.bin", "uint16")
    check(fl.read_tokens(path, "uint16", length=1025), tokens[: 44 * 1025].reshape(44, -1))
    with pytest.raises(fl.DataError, match=r"float32\[23\](?s:.*)5bb52a3d"):
        list(fl.read_npy(folder / "npy"))


@pytest.mark.parametrize("save", ["npy", "npz"])
@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.asfortranarray(GRID), GRID),
        (GRID.astype(">f4"), GRID),
        (np.array([True, False]), [True, False]),
        (np.zeros((3, 0)), [[]] * 3),
        (np.array(["é", "abc"]), ["é".encode(), b"abc"]),
        (np.array([[b"a", b"bc"]]), [[b"a", b"bc"]]),
        (np.array([5, 6], "M8[s]"), [5, 6]),
        (np.array([(1, (2,))], [("π", "u1"), ("b", [("c", "f8")])]), [{"π": 1, "b": {"c": 2}}]),
    ],
)
@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_arrays_as_numpy_saves_them(array, expected, save, tmp_path):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", x=array)
    check(fl.read(tmp_path / f"a.{save}"), expected if save == "npy" else [{"x": plain(e)} for e in expected])


def test_arrays_that_cannot_be_read(tmp_path):
    path = tmp_path / "a.npy"
    for array, message in [(np.array([{}]), "only unpickling"), (np.array(1), "has no rows")]:
        np.save(path, array)
        with pytest.raises(fl.DataError, match=message):
            fl.read_npy(path)
    with path.open("wb") as file:
        np.save(file, GRID)
        np.save(file, GRID)
    with pytest.raises(fl.DataError, match="more than one array"):
        fl.read_npy(path)
    np.savez(path := tmp_path / "a.npz", x=GRID, objects=np.array([{}] * 4), mean=1.5)
    with pytest.raises(fl.DataError, match=r"their shapes are 'x' \[4, 3, 2\], 'objects' \[4\], 'mean' \[\]"):
        fl.read_npy(path)
    with pytest.raises(fl.DataError, match="only unpickling"):
        fl.read_npy(path, ["objects"])
    check(fl.read_npy(path, ["x"]), [{"x": row} for row in GRID])
    path.write_bytes(path.read_bytes().replace(np.int64(23).tobytes(), np.int64(99).tobytes(), 1))
    with pytest.raises(fl.DataError, match="CRC"):
        list(fl.read_npy(path, ["x"]))


def test_binary_fields_lie_in_the_order_of_the_dict(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(struct.pack("<B2hB2h", 1, 2, 3, 4, 5, -6))
    ds = fl.read_binary(path, {"label": "uint8[]", "image": "int16[2]"})
    check(ds, [{"label": 1, "image": [2, 3]}, {"label": 4, "image": [5, -6]}])
    assert fl.read_binary(path, np.dtype(">u2"))[0] == 0x102
    with pytest.raises(
        fl.DataError, match="10 bytes are not a header of 1 and a whole number of records of 4"
    ):
        list(fl.read_binary(path, "int32[]", header=1))
    with pytest.raises(fl.ArgumentError, match="no fixed size"):
        fl.read_binary(path, {"text": "uint8[?]"})
    with pytest.raises(fl.DataError, match="is compressed"):
        list(fl.read_binary(path.rename(tmp_path / "a.gz"), "uint8[]"))


@pytest.mark.parametrize(("length", "stride"), [(7, None), (7, 1), (7, 6), (3, 10), (100, 1)])
def test_windows_of_each_kind_of_flat_file(length, stride, tmp_path):
    tokens = np.arange(100, dtype="uint16")
    np.save(tmp_path / "saved.npy", tokens)
    tokens.tofile(tmp_path / "raw.npy")
    (tmp_path / "llm.bin").write_bytes(struct.pack("<3i1012x", 20240520, 1, 100) + tokens.tobytes())
    write_megatron(tmp_path / "corpus.bin", [[tokens[:9]], [tokens[9:]]])
    expected = [tokens[at : at + length] for at in range(0, 101 - length, stride or length)]
    for name, dtype in {"saved.npy": None, "raw.npy": np.uint16, "llm.bin": "uint16", "corpus": None}.items():
        ds = fl.read_tokens(tmp_path / name, dtype, length=length, stride=stride)
        assert ds.spec == f"uint16[{length}]"
        check(ds, expected)


def test_tokens_are_never_guessed_at(tmp_path):
    (flat := tmp_path / "flat.bin").write_bytes(bytes(6))
    corpus = write_megatron(tmp_path / "corpus.bin", [[[1, 2]]], "int32")
    for path, options, kind, message in [
        (flat, {}, fl.ArgumentError, "no Megatron .idx"),
        (flat, {"length": 2}, fl.ArgumentError, "nothing tells the dtype"),
        (flat, {"dtype": "int32", "length": 1}, fl.DataError, "not a whole number of int32"),
        (flat, {"dtype": "uint16", "length": 4}, fl.DataError, "fewer than 4 tokens"),
        (flat, {"dtype": "float32", "length": 1}, fl.ArgumentError, "an integer type"),
        (corpus, {"dtype": "uint16"}, fl.ArgumentError, "holds int32"),
        (corpus, {"stride": 1}, fl.ArgumentError, "need a length"),
    ]:
        with pytest.raises(kind, match=message):
            fl.read_tokens(path, **options)


def test_documents_and_damage_to_their_index(tmp_path):
    path = write_megatron(tmp_path / "a.bin", [[[1], [2, 3]], [], [[]], [[4]], [[5, 6]]])
    index = path.with_suffix(".idx")
    for files in (index, [path, index], tmp_path / "a*"):
        check(fl.read_tokens(files), [[1, 2, 3], [], [], [4], [5, 6]])
    data = bytearray(index.read_bytes())
    data[34 + 4 * 3] += 1
    index.write_bytes(data)
    with pytest.raises(fl.DataError, match=r"its entry in the \.idx is damaged") as caught:
        list(fl.read_tokens(path))
    assert caught.value.record == 3
    index.write_bytes(data[:-1])
    with pytest.raises(fl.DataError, match=r"the index is cut short(?s:.*)a\.idx"):
        fl.read_tokens(path)


@pytest.mark.parametrize(
    ("first", "second", "feature"),
    [("M8[s]", "M8[ms]", None), ([("a", "i8")], [("a", "i8"), ("b", "i8")], "b")],
)
def test_npy_files_with_other_units_or_more_fields_are_refused(tmp_path, first, second, feature):
    np.save(tmp_path / "0.npy", np.zeros(2, first))
    np.save(tmp_path / "1.npy", np.zeros(2, second))
    with pytest.raises(fl.DataError, match="the same fields and units") as caught:
        list(fl.read_npy(tmp_path))
    assert caught.value.path.endswith("1.npy") and caught.value.feature == feature
    if feature:
        assert len(list(fl.read_npy(tmp_path, ["a"]))) == 4


def test_a_lowered_count_of_documents_does_not_make_each_sequence_one(tmp_path):
    index = write_megatron(tmp_path / "a.bin", [[[1], [2, 3]], [[4]]]).with_suffix(".idx")
    index.write_bytes((data := index.read_bytes())[:26] + b"\1" + data[27:])
    with pytest.raises(fl.DataError, match="the index is longer than its header says"):
        fl.read_tokens(index)


@pytest.mark.parametrize(
    ("at", "new"),
    [(46 + 4, b"x"), (32, b"\xff"), (10, b"\x0c"), (10, b"\x0e"), (8, b"\0\x08" + bytes(18) + b"\xff")],
    ids=["name", "size of the comment", "bzip2", "LZMA", "name that is not UTF-8"],
)
def test_a_damaged_directory_of_an_npz_loses_no_array_silently(tmp_path, at, new):
    np.savez(path := tmp_path / "a.npz", a=np.zeros(9000), b=np.zeros(9000))
    at += (data := path.read_bytes()).index(b"PK\1\2")
    path.write_bytes(data[:at] + new + data[at + len(new) :])
    with pytest.raises(fl.DataError) as caught:
        list(fl.read(path))
    assert caught.value.is_damage
