import struct

import numpy as np

import feedline as fl
from tests.formats.case import Case

ROW = np.dtype([("id", "<i8"), ("values", "<f4", (8, 8))])


def rows(numbers):
    return np.array([(n, np.arange(64).reshape(8, 8) + n) for n in numbers], ROW)


def write_megatron(path, documents, dtype="uint16"):
    """Each document is a list of sequences."""
    sequences = [np.array(each, dtype) for document in documents for each in document]
    lengths = np.array(list(map(len, sequences)), "<i4")
    offsets = (lengths.cumsum() - lengths) * np.dtype(dtype).itemsize
    edges = np.cumsum([0, *map(len, documents)])
    code = {"uint16": 8, "int32": 4}[dtype]
    head = struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, len(lengths), len(edges))
    path.with_suffix(".idx").write_bytes(head + lengths.tobytes() + offsets.tobytes() + edges.tobytes())
    path.write_bytes(b"".join(map(bytes, sequences)))
    return path


def megatron_documents(path):
    index = path.with_suffix(".idx").read_bytes()
    code, count, edges = struct.unpack_from("<BQQ", index, 17)
    tokens = np.fromfile(path, {8: "uint16", 4: "int32"}[code])
    ends = np.append(0, np.frombuffer(index, "<i4", count, 34).cumsum())
    return np.split(tokens, ends[np.frombuffer(index, "<i8", edges, 34 + 12 * count)][1:-1])


class Npy(Case):
    suffix, other = ".npy", "values"

    def write(self, path, numbers):
        np.save(path, rows(numbers))

    def library(self, path):
        return [{name: row[name] for name in ROW.names} for row in np.load(path)]


class Npz(Case):
    suffix, other, mixes_one_file, is_slow = ".npz", "values", False, True

    def write(self, path, numbers):
        np.savez_compressed(path, **{name: rows(numbers)[name] for name in ROW.names})

    def library(self, path):
        with np.load(path) as arrays:
            return [{"id": n, "values": v} for n, v in zip(arrays["id"], arrays["values"], strict=True)]


class Binary(Case):
    suffix, id, is_slow = ".bin", None, True  # `Npy` takes the same paths.

    def write(self, path, numbers):
        path.write_bytes(b"odd" + np.add.outer(numbers, np.arange(64)).astype("<i4").tobytes())

    def library(self, path):
        return list(np.fromfile(path, "<i4", offset=3).reshape(-1, 64))

    def read(self, files, **options):
        return fl.read_binary(files, "int32[64]", header=3, **options)

    def number(self, element):
        return int(element[0])


class TokenWindows(Binary):
    shows_cuts = False

    def write(self, path, numbers):
        np.append(np.add.outer(numbers, np.arange(128)), 7).astype("uint16").tofile(path)

    def library(self, path):
        return list(np.lib.stride_tricks.sliding_window_view(np.fromfile(path, "uint16"), 129)[::128])

    def read(self, files, **options):
        return fl.read_tokens(files, "uint16", length=129, stride=128, **options)


class Megatron(Binary):
    is_slow = False

    def write(self, path, numbers):
        write_megatron(path, [[range(n, n + 100 + n % 7), *[[1, 2]] * (n % 3)] for n in numbers])

    def library(self, path):
        return megatron_documents(path)

    def read(self, files, **options):
        return fl.read(files, **options)
