"""What is WebDataset's own. The rest is in the conformance suite."""

import gzip
import json
import tarfile

import numpy as np
import pytest

import feedline as fl
from tests.formats.cases.webdataset import npy, untarred, write_tar
from tests.formats.test_conformance import plain

pytestmark = pytest.mark.usefixtures("cache")


def numbered(path, count=10, **options):
    members = [(f"{n}.{key}", b"%d" % n) for n in range(count) for key in ("cls", "txt")]
    return write_tar(path, members, **options)


def labels(ds):
    return [int(sample["cls"]) for sample in ds]


def test_real_archives(shared):
    paths = sorted((shared / "formats" / "webdataset").iterdir())
    assert paths
    for path in paths:
        ds, expected = fl.read(path), untarred(path)
        assert list(map(plain, ds)) == expected and plain(ds[len(ds) - 1]) == expected[-1]


@pytest.mark.slow
def test_real_archives_read_as_webdataset_reads_them(shared):
    import webdataset

    for path in (shared / "formats" / "webdataset").iterdir():
        theirs = webdataset.WebDataset(str(path), shardshuffle=False)
        for ours, sample in zip(fl.read_webdataset(path), theirs, strict=True):
            sample = {key: value for key, value in sample.items() if key not in ("__url__", "__local_path__")}
            sample |= {"__key__": sample["__key__"].encode()} | (
                {"cls": int(sample["cls"])} if "cls" in sample else {}
            )
            assert plain(ours) == sample


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_are_grouped_as_webdataset_does(format, tmp_path):
    folder = "v1.0/" + "é" * 60
    names = ["README", "__meta__/a.txt", f"{folder}/._a.JPG", f"{folder}/a.JPG", f"{folder}/a.left.png"]
    ds = fl.read(write_tar(tmp_path / "a.tar", [(name, name.encode()) for name in names], format))
    expected = {"__key__": f"{folder}/a".encode(), "jpg": names[3].encode(), "left.png": names[4].encode()}
    assert list(ds) == [ds[0]] == [expected]


def test_arrays_labels_and_members_that_some_samples_lack(tmp_path):
    members = [("a.cls", b"7\n"), ("a.npy", npy(np.ones((2, 3), ">f4").T)), ("a.txt", b"")]
    path = write_tar(tmp_path / "a.tar", [*members, ("b.npy", npy(np.zeros((1, 2), "f4")))])
    ds = fl.read(path)
    assert str(ds.spec) == "{'__key__': bytes[], 'cls': int64[?], 'npy': float32[?, 2], 'txt': bytes[?]}"
    assert list(map(plain, ds)) == [
        {"__key__": b"a", "cls": [7], "npy": [[1, 1]] * 3, "txt": [b""]},
        {"__key__": b"b", "cls": [], "npy": [[0, 0]], "txt": []},
    ]
    filled = fl.read(path, {"cls": fl.Feature("int32[]", -1), "txt": fl.Feature("bytes[]", "none")})
    assert list(map(plain, filled)) == [{"cls": 7, "txt": b""}, {"cls": -1, "txt": b"none"}]
    assert plain(fl.read(path, {"cls": "bytes[?]"})[0]) == {"cls": [b"7\n"]}


def test_parts_of_a_json_member(tmp_path):
    notes = [
        {"width": 3, "score": None, "exif": {"make": "é"}, "boxes": [{"xy": [1, 2]}], "odd": 1, "tag": "a"},
        {"width": 4, "score": 0.5, "exif": {"make": "b"}, "boxes": [], "odd": "x"},
    ]
    path = write_tar(tmp_path / "a.tar", [(f"{n}.json", json.dumps(notes[n]).encode()) for n in (0, 1)])
    names = ["json/width", "json/score", "json/exif", "json/boxes/xy", "json/tag", "json"]
    np.testing.assert_equal(
        [[plain(sample[name]) for name in names] for sample in fl.read(path, names)],
        [
            [3, np.nan, {"make": "é".encode()}, [[1, 2]], [b"a"], json.dumps(notes[0]).encode()],
            [4, 0.5, {"make": b"b"}, [], [], json.dumps(notes[1]).encode()],
        ],
    )
    declared = fl.read(path, {"w": fl.Feature("float32[]", key="json/width")})
    assert next(iter(declared.batch(2)))["w"].tolist() == [3, 4]
    with pytest.raises(fl.DataError, match="no one spec fits"):
        fl.read(path, ["json/odd"])
    for typo in (["json/widht"], {"json/widht": "int64[]"}):
        with pytest.raises(fl.ArgumentError, match="no feature 'json/widht'"):
            fl.read(path, typo)


def test_nothing_is_unpickled(tmp_path):
    ds = fl.read(write_tar(tmp_path / "a.tar", [("a.npy", npy(np.array([{}]))), ("a.cls", b"1")]))
    with pytest.raises(fl.DataError, match="only unpickling"):
        list(ds)
    assert list(ds.map(lambda sample: sample["cls"])) == [1]


@pytest.mark.parametrize("size", [0, 100, 2048, 2560, 3072, 3100, 20480])
def test_a_cut_is_noticed_even_between_members(size, tmp_path):
    path = numbered(tmp_path / "a.tar")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(fl.DataError, match="cut short"):
        list(fl.read(path))


def test_a_damaged_gzip_checksum_is_noticed(tmp_path):
    data = bytearray(gzip.compress(numbered(tmp_path / "a.tar").read_bytes()))
    data[-6] ^= 1
    (tmp_path / "a.tgz").write_bytes(data)
    with pytest.raises(fl.DataError, match="gzip stream is damaged"):
        list(fl.read(tmp_path / "a.tgz"))


@pytest.mark.parametrize("member", [8, 9])
@pytest.mark.parametrize(("junk", "message"), [(b"x", "header is damaged"), (bytes(1024), "zeroed")])
def test_a_damaged_header_loses_only_its_sample(member, junk, message, tmp_path):
    with numbered(path := tmp_path / "a.tar").open("r+b") as file:
        file.seek(1024 * member)
        file.write(junk)
    with pytest.raises(fl.DataError, match=message) as caught:
        list(fl.read(path))
    assert (caught.value.record, caught.value.offset) == (4, 1024 * member)
    ds = fl.read(path, on_error="skip")
    assert labels(ds) == sorted(labels(ds.shuffle())) == [0, 1, 2, 3, 5, 6, 7, 8, 9]


def test_specs_are_told_past_damage(tmp_path):
    with numbered(path := tmp_path / "a.tar").open("r+b") as file:
        file.write(b"x")
    assert labels(fl.read(path, on_error="skip")) == list(range(1, 10))
    with pytest.raises(fl.DataError, match="not a tar archive, or it is damaged"):
        list(fl.read(path))


def test_what_would_be_misread_is_refused(tmp_path):
    def read(members):
        return list(fl.read(write_tar(tmp_path / "a.tar", [(name, b"1") for name in members])))

    with pytest.raises(fl.DataError, match=r"'a.jpg' and 'a.cls' lie apart(?s:.*)--sort=name"):
        read(["a.jpg", "b.jpg", "a.cls", "b.cls"])
    with pytest.raises(fl.DataError, match=r"has 'b.cls' twice"):
        read(["a.cls", "b.cls", "b.cls"])
    with pytest.raises(fl.DataError, match="no samples"):
        read(["README"])
    with tarfile.open(numbered(path := tmp_path / "a.tar"), "a") as archive:
        link = tarfile.TarInfo("10.cls")
        link.type, link.linkname = tarfile.LNKTYPE, "9.cls"
        archive.addfile(link)
    with pytest.raises(fl.DataError, match=r"'10.cls' is a link"):
        list(fl.read(path))
    path.write_bytes(numbered(path).read_bytes() * 2)
    with pytest.raises(fl.DataError, match="joined with `cat`"):
        list(fl.read(path))


def test_a_suffix_that_comes_late_is_not_lost_in_silence(tmp_path):
    members = [("a.jpg", bytes(2 << 20)), ("b.jpg", b"1"), ("c.jpg", b"2"), ("c.txt", b"late")]
    path = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(fl.DataError, match=r"'c.txt' has a suffix") as caught:
        list(fl.read(path))
    assert (caught.value.record, caught.value.feature) == (2, "txt")
    assert [each["txt"] for each in fl.read(path, {"txt": fl.Feature("bytes[]", "")})] == [b"", b"", b"late"]


@pytest.mark.parametrize(
    ("format", "at"), [(tarfile.PAX_FORMAT, 0), (tarfile.GNU_FORMAT, 0), (tarfile.GNU_FORMAT, 9)]
)
def test_a_zeroed_long_name_does_not_lose_its_member_silently(format, at, tmp_path):
    path = write_tar(tmp_path / "a.tar", [(f"{'long' * 30}.txt", b"x"), ("short.txt", b"y")], format)
    size = 8 if at else 512
    path.write_bytes((data := path.read_bytes())[: 512 + at] + bytes(size) + data[512 + at + size :])
    with pytest.raises(fl.DataError, match="an extended header is damaged"):
        list(fl.read(path))
