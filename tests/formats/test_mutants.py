"""A mutated file gives one of our errors, what it gave when clean, or what its format's library gives.

The slow run has NUMBA_BOUNDSCHECK=1. That does not see raw addresses, so such kernels get fenced memory.
SEED and MUTANTS in the environment give other mutants, and more.
"""

import contextlib
import csv
import io
import itertools
import json
import math
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import feedline as fl
from feedline.core import buffers
from feedline.formats.audio import flac
from feedline.formats.images.files import ImageFiles
from tests.formats.cases import array_record, arrays, mds, texts, webdataset
from tests.formats.fuzzing import damaged, fenced
from tests.formats.images.test_jpeg import by_pillow, encoded
from tests.formats.test_conformance import stored

NUMBERS = list(range(12))
OBJECTS = [{"id": n, "text": ['a "b"]', "{c},\n\\", "é"][n % 3], "list": [n] * (n % 3)} for n in NUMBERS]
TABLE = pa.Table.from_pylist([row | {"text": row["text"].encode()} for row in OBJECTS])
TABLE = TABLE.append_column("kind", pa.array([b"a", b"b", b"c"] * 4).dictionary_encode())
WAYS = "in order", "shuffled", "remote", "skipping"
MUTANTS = int(os.environ.get("MUTANTS", "4"))  # Of each kind of file. A codec gets four times as many.
SMALL, SAMPLES = {"max_pixels": 1 << 16}, 5000


class Codec(NamedTuple):
    """A parser of bytes. Without a `library`, it has checksums, and so must give what the clean file gave."""

    make: Callable
    read: Callable
    library: Callable | None = None
    mutate: Callable = damaged
    undefined: float = 0  # The share that may differ: on garbage, even libjpeg's C and SIMD code disagree.


class Files(NamedTuple):
    """A parser of the folder that `write` fills. Any file in it is mutated."""

    name: str
    write: Callable
    library: Callable | None = None
    read: Callable = fl.read
    mutate: Callable = damaged
    ways: tuple = WAYS


def jpeg(rng):
    options = {"subsampling": rng.randrange(3), "restart_marker_blocks": rng.choice([0, 0, 2])}
    options |= {"optimize": rng.random() < 0.5, "progressive": rng.random() < 0.1}
    return encoded(rng.randint(9, 40), rng.randint(9, 40), 20, rng.choice(["RGB", "RGB", "L"]), **options)


def region(data):
    """Before a resize, only the box is decoded."""
    crop = lambda x: fl.image.resize(fl.image.decode(x, **SMALL)[-9:, -9:], 9, 9)  # noqa: E731
    (pixels,) = fl.from_arrays([data]).map(crop).prefetch(0)
    return pixels


def png(rng, modes=("P", "L", "RGB", "RGBA")):
    image, file = Image.open(io.BytesIO(jpeg(rng))).convert(mode := rng.choice(modes)), io.BytesIO()
    image.save(file, "PNG", bits=rng.choice([1, 2, 4, 8]) if mode == "P" else 8)
    return file.getvalue()


def behind_png_checksums(rng, data):
    """Damage to the header or to the inflated lines."""
    start = data.index(b"IDAT") - 4
    head, lines = data[16:29], zlib.decompressobj().decompress(data[start + 8 :])
    head, lines = (damaged(rng, head), lines) if rng.random() < 0.4 else (head, damaged(rng, lines))
    chunk = lambda body: (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)  # noqa: E731
    pixels = chunk(b"IDAT" + zlib.compress(lines))
    return data[:8] + chunk(b"IHDR" + head) + data[33:start] + pixels + chunk(b"IEND")


def mask_by_pillow(data):
    image = Image.open(io.BytesIO(data))
    stretch = 255 // (2 ** data[24] - 1) if image.mode == "L" else 1
    return np.atleast_3d(image)[..., 0].astype("int32") // stretch


def picture(rng):
    Image.open(io.BytesIO(jpeg(rng))).save(file := io.BytesIO(), rng.choice(["GIF", "WebP"]))
    return file.getvalue()


def sound(kinds, rng, samples=SAMPLES):
    file, (container, _, subtype) = io.BytesIO(), rng.choice(kinds).partition("/")
    wave = np.sin(np.arange(samples)[:, None] * [rng.random() / 9 for _ in range(rng.randint(1, 2))]) / 2
    pytest.importorskip("soundfile").write(file, wave, 16000, subtype or None, format=container)
    return file.getvalue()


def by_soundfile(data):
    with pytest.importorskip("soundfile").SoundFile(io.BytesIO(data)) as file:
        return file.read(min(file.frames, 1 << 18), "float32", always_2d=True)


def by_mpg123(data):
    """Without a tag, libsndfile guesses the length from the size, which may be too short."""
    with pytest.importorskip("soundfile").SoundFile(io.BytesIO(data + bytes(40 * len(data)))) as file:
        return file.read(max(len(wave(data)), len(by_soundfile(data))), "float32", always_2d=True)


def behind_flac_checksum(rng, data):
    """Damage to the subframes of a file's only frame."""
    start, table, crc = data.index(b"\xff\xf8", 42), flac._crc_tables()[0].tolist(), 0
    frame = data[start : start + 7] + damaged(rng, data[start + 7 : -2])
    for byte in frame:
        crc = crc << 8 & 0xFFFF ^ table[crc >> 8 ^ byte]
    return data[:start] + frame + crc.to_bytes(2)


def video(rng):
    av = pytest.importorskip("av")
    kinds = "mp4 mpeg4,matroska mpeg4,avi mpeg4,mpegts mpeg4,flv flv,asf wmv2,mpeg mpeg1video,ivf libvpx"
    container, codec = rng.choice([*kinds.split(","), "yuv4mpegpipe rawvideo", "gif gif"]).split()
    with av.open(file := io.BytesIO(), "w", container) as out:
        stream = out.add_stream(
            codec, 25, width=16, height=16, pix_fmt="rgb8" if codec == "gif" else "yuv420p"
        )
        for n in range(8):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(by_pillow(encoded(16, 16, 9 * n)), "rgb24")))
        out.mux(stream.encode())
    return file.getvalue()


def by_pyav(data):
    with pytest.importorskip("av").open(io.BytesIO(data), metadata_errors="ignore") as file:
        file.streams.video[0].codec_context.thread_count = 1
        return np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


def of_case(case, *, checksummed=False, **changes):
    write, library = partial(case.write, numbers=NUMBERS), None if checksummed else case.library
    return Files(f"data{case.suffix}", write, library, case.read)._replace(**changes)


def write_tar(path, format):
    members = [(f"{'long' * 30 * (n % 2)}/{n}.{key}", b"%d" % n) for n in range(4) for key in ("a", "b")]
    webdataset.write_tar(path, members, format)


def behind_tar_checksum(rng, data):
    """Damage to the name, size or kind in a file's header."""
    at = rng.choice([each.offset_data - 512 for each in tarfile.TarFile(fileobj=io.BytesIO(data))])
    head, (start, size) = bytearray(data[at : at + 512]), rng.choice([(0, 8), (124, 12), (156, 1)])
    head[start : start + size] = damaged(rng, head[start : start + size]).ljust(size, b"\0")[:size]
    head[148:156] = b"%06o\0 " % sum(head[:148] + b" " * 8 + head[156:])
    return data[:at] + head + data[at + 512 :]


def by_tarfile(path):
    with tarfile.open(path) as archive:
        named = [(re.fullmatch(r"(?s)((?:.*/)?[^./]+)\.([^/]+)", each.name), each) for each in archive]
        files = [
            (*name.groups(), archive.extractfile(each).read())
            for name, each in named
            if name and each.isreg()
        ]
    samples = [
        {key.lower(): data for _, key, data in run} for _, run in itertools.groupby(files, lambda f: f[0])
    ]
    return [{key: sample.get(key, b"none") for key in "ab"} for sample in samples]


def write_csv(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *((row["id"], row["text"]) for row in OBJECTS)])


def by_csv(path):
    with path.open(newline="") as file:
        names, *rows = (row for row in csv.reader(file) if re.search(r"[^\1- ]", "".join(row)))
    return [{"text": dict(zip(map(str.strip, names), row, strict=True))["text"]} for row in rows]


def write_jsonl(path, compression=None):
    with pa.output_stream(path, compression) as file:
        file.write("".join(json.dumps(row) + "\n" for row in OBJECTS).encode())


def by_json(path):
    text = pa.input_stream(path).read()
    rows = (
        json.loads(text)
        if path.suffix == ".json"
        else map(json.loads, filter(bytes.strip, text.splitlines()))
    )
    return [{key: row[key] for key in ("id", "text")} for row in rows]


def arrow(new, opened):
    def write(path):
        with new(str(path), TABLE.schema) as writer:
            writer.write_table(TABLE, 4)

    def library(path):
        (table := opened(path.read_bytes()).read_all()).validate(full=True)
        assert len(table) >= len(TABLE)  # pyarrow takes much for the end of a file.
        return table.select(TABLE.column_names).to_pylist()

    return Files("data.arrow", write, library, having(TABLE.column_names))


def in_used_bytes(rng, data):
    """Most of an ArrayRecord file is the padding of its two or three pages."""
    at = rng.randrange(0, len(data), 1 << 16)
    size = len(data[at : at + (1 << 16)].rstrip(b"\0"))
    return data[:at] + damaged(rng, data[at : at + size]).ljust(size, b"\0")[:size] + data[at + size :]


def write_mds(path, **options):
    kinds = {"text": ("str", None), "id": ("int", 8), "array": ("ndarray:uint8", None)}
    samples = [(b"row", bytes([n] * 8), bytes([4, n % 3]) + bytes(n % 3)) for n in NUMBERS]
    mds.write_shard(path, kinds, samples, **options)


def by_mds(path):
    data = path.read_bytes()
    edges = np.frombuffer(data, "<u4", len(NUMBERS) + 1, 4)
    samples = [(data[start + 8 : stop], data[start]) for start, stop in itertools.pairwise(edges)]
    return [
        {
            "text": row[:n],
            "id": int.from_bytes(row[n : n + 8], "little", signed=True),
            "array": [*row[n + 10 :]],
        }
        for row, n in samples
    ]


def cached(path, **_):
    rows = fl.from_arrays([np.arange(n % 4 * n * 90) ** 2 for n in NUMBERS])
    return rows.cache(os.path.dirname(path))


def read_mds(path, **options):
    return fl.read_mds(os.path.dirname(path), ["text", "id", "array"], **options)


def having(features):
    return lambda path, **options: fl.read(path, features, **options)


image, mask = partial(fl.image.decode, **SMALL), partial(fl.image.decode_mask, **SMALL)
wave, typed = partial(fl.audio.decode, channels=None), having({"id": "int64[]", "text": "bytes[]"})
CODECS = {
    "JPEG": Codec(jpeg, image, by_pillow, undefined=0.02),
    "JPEG region": Codec(jpeg, region, lambda data: image(data)[-9:, -9:]),
    "PNG": Codec(png, image),
    "PNG lines": Codec(png, image, by_pillow, behind_png_checksums),
    "PNG mask": Codec(partial(png, modes="PL"), mask, mask_by_pillow, behind_png_checksums),
    "GIF and WebP": Codec(picture, image, by_pillow),
    "FLAC": Codec(partial(sound, ["FLAC/PCM_S8", "FLAC", "FLAC/PCM_24"]), wave),
    "FLAC frame": Codec(partial(sound, ["FLAC"], samples=200), wave, by_soundfile, behind_flac_checksum),
    "WAV and AIFF": Codec(partial(sound, ["WAV", "RF64", "AIFF"], samples=200), wave, by_soundfile),
    "MP3": Codec(partial(sound, ["MP3"]), wave, by_mpg123),
    "Ogg": Codec(partial(sound, ["OGG/VORBIS", "OGG/OPUS"]), wave),
    "video": Codec(video, fl.video.decode, by_pyav, undefined=0.02),
}
MEMBERS = dict.fromkeys("ab", fl.Feature("bytes[]", default=b"none"))
TAR = Files("data.tar", partial(write_tar, format=tarfile.GNU_FORMAT), by_tarfile, having(MEMBERS))
FILES = {
    "tar": TAR,
    "tar header": TAR._replace(mutate=behind_tar_checksum),
    "pax": TAR._replace(write=partial(write_tar, format=tarfile.PAX_FORMAT)),
    "lines": of_case(texts.Text()),
    "CSV": Files("data.csv", write_csv, by_csv, having({"text": "bytes[]"})),
    "JSON Lines": Files("data.jsonl", write_jsonl, by_json, typed),
    "JSON array": Files("data.json", lambda path: path.write_text(json.dumps(OBJECTS)), by_json, typed),
    "gzip": Files("data.jsonl.gz", partial(write_jsonl, compression="gzip")),
    "bzip2": Files("data.jsonl.bz2", partial(write_jsonl, compression="bz2")),
    "zstd": Files("data.jsonl.zst", partial(write_jsonl, compression="zstd"), by_json, typed),
    "ArrayRecord": of_case(array_record.ArrayRecord(), checksummed=True, mutate=in_used_bytes),
    "Arrow file": arrow(pa.ipc.new_file, pa.ipc.open_file),
    "Arrow stream": arrow(pa.ipc.new_stream, pa.ipc.open_stream),
    "npy": Files("data.npy", lambda path: np.save(path, np.arange(24).reshape(12, 2)), np.load),
    "npz": of_case(arrays.Npz(), checksummed=True),
    "Megatron": of_case(arrays.Megatron()),
    "MDS": Files("data.mds", write_mds, by_mds, read_mds),
    "MDS with a hash": Files(
        "data.mds", partial(write_mds, compression="zstd", hashes=["md5"]), None, read_mds
    ),
    "disk cache": Files("any", lambda path: list(cached(path)), None, cached, ways=WAYS[:2]),
}


@pytest.fixture
def rng(request):
    return random.Random(f"{request.node.name} {os.environ.get('SEED')}")


@pytest.fixture(autouse=True)
def fences(monkeypatch):
    """Around every buffer, such as the JPEG workspace, around images' files, and around FLAC's arrays."""
    empty, measure, frames = partial(fenced, rng=random.Random(0)), ImageFiles.__init__, flac._frames

    def moved(array):
        np.copyto(copy := empty(array.shape, array.dtype), array)
        copy.flags.writeable = array.flags.writeable
        return copy

    def fenced_frames(out, *rest):
        stop = frames(copy := empty(out.shape, out.dtype), *(moved(a) if np.ndim(a) else a for a in rest))
        out[:SAMPLES] = copy[:SAMPLES]  # A header may claim gigabytes more.
        return stop

    def fenced_files(self, strings, *rest):
        measure(self, replace(strings := strings.ragged(), values=moved(strings.values)), *rest)

    monkeypatch.setattr(buffers, "empty", empty)
    monkeypatch.setattr(flac, "_frames", fenced_frames)
    monkeypatch.setattr(ImageFiles, "__init__", fenced_files)


def judge(read, clean, library):
    """Whether the mutant was refused, or which oracle it agreed with."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        found = read()
    except fl.FeedlineError as error:
        assert getattr(error, "is_damage", True), error.problem  # As for a lack of memory.
        return "refused"
    finally:
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak < 200 << 10  # KB.
    if found == clean:
        return "clean"
    with contextlib.suppress(Exception):
        if library and found == library():
            return "library"
    return "different"


def fuzz(trials, undefined=0):
    """A fault is reported with the place where its mutant is kept."""
    outcomes, faults = Counter(), {}
    for keep, *trial in trials:
        try:
            outcome = judge(*trial)
        except Exception as error:
            outcome = f"{error!r:.70}"
        outcomes[outcome] += 1
        if outcome not in ("refused", "clean", "library"):
            faults.setdefault(outcome, []).append(keep())
    print(dict(outcomes), {outcome: places[:3] for outcome, places in faults.items()})
    assert faults.keys() <= {"different"} and outcomes["different"] <= math.ceil(undefined * outcomes.total())


@pytest.mark.parametrize("name", CODECS)
def test_mutated_bytes(name, rng, tmp_path):
    make, read, library, mutate, undefined = CODECS[name]

    def content(reader, data):
        return (array := np.asarray(reader(data))).shape, array.tobytes()

    def keep(data):
        (path := tmp_path / str(zlib.crc32(data))).write_bytes(data)
        return str(path)

    def trials():
        for _ in range(MUTANTS // 4):
            clean = content(read, whole := make(rng))
            for data in (mutate(rng, whole) for _ in range(16)):
                oracle = library and partial(content, library, data)
                yield partial(keep, data), partial(content, read, data), clean, oracle

    fuzz(trials(), undefined)


@pytest.mark.parametrize("name", FILES)
def test_mutated_files(name, rng, tmp_path, cache):
    file, write, library, read, mutate, ways = FILES[name]
    (whole := tmp_path / "clean").mkdir()
    write(whole / file)
    parts = sorted(whole.glob("*/*.values")) or sorted(whole.iterdir())

    def content(rows, way):
        rows = [json.dumps(row, sort_keys=True, default=as_json) for row in rows]
        return None if way == "skipping" else sorted(rows) if way == "shuffled" else rows

    def rows(folder, way):
        folder = stored(folder, "remote" if way == "remote" else "local")
        ds = read(f"{folder}/{file}", on_error="skip" if way == "skipping" else "raise").prefetch(0)
        return content(ds.shuffle() if way == "shuffled" else ds, way)

    def trials():
        clean = list(read(f"{whole}/{file}").prefetch(0))
        for number, way in zip(range(MUTANTS), itertools.cycle(ways)):
            folder = shutil.copytree(whole, tmp_path / f"{number} {way}")
            part = folder / rng.choice(parts).relative_to(whole)
            part.write_bytes(mutate(rng, part.read_bytes()))
            oracle = library and (lambda: content(library(folder / file), way))  # noqa: B023
            yield partial(str, part), partial(rows, folder, way), content(clean, way), oracle

    fuzz(trials())


def as_json(value):
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value.tolist()


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_mutants_with_bounds_checks():
    settings = {"MUTANTS": "600", "SEED": "2", **os.environ, "NUMBA_BOUNDSCHECK": "1"}
    subprocess.run([sys.executable, "-m", "pytest", "-q", __file__], env=settings, check=True)
