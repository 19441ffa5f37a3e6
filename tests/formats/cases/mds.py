"""Mosaic's library needs torchvision and the clouds' clients, so its layout is spelled out here."""

import hashlib
import json
import struct

import numpy as np
import pyarrow
import xxhash

import feedline as fl
from tests.formats.case import Case, replace_in, text_of

CODECS = {"zstd": "zstd", "gz": "gzip", "br": "brotli", "snappy": "snappy"}


def write_shard(path, encodings, samples, compression=None, hashes=()):
    """Add a shard to the index beside it. `encodings` has each column's kind and fixed size."""
    kinds, sizes = zip(*encodings.values(), strict=True)
    heads = [[len(data) for data, size in zip(each, sizes, strict=True) if not size] for each in samples]
    rows = [np.uint32(head).tobytes() + b"".join(each) for head, each in zip(heads, samples, strict=True)]
    config = {"column_names": list(encodings), "column_encodings": kinds, "column_sizes": sizes}
    config |= {"format": "mds", "version": 2, "compression": compression and f"{compression}:3"}
    text = json.dumps(config).encode()
    edges = np.cumsum([8 + 4 * len(rows) + len(text), *map(len, rows)])
    data = np.uint32([len(rows), *edges]).tobytes() + text + b"".join(rows)
    digests = {
        name: (getattr(xxhash, name, None) or getattr(hashlib, name))(data).hexdigest() for name in hashes
    }
    config |= {
        "samples": len(rows),
        "raw_data": {"basename": path.name, "bytes": len(data), "hashes": digests},
    }
    if compression:
        path, data = path.with_name(f"{path.name}.{compression}"), pyarrow.compress(data, CODECS[compression])
    path.write_bytes(data)
    index = path.with_name("index.json")
    shards = json.loads(index.read_text())["shards"] if index.exists() else []
    config["zip_data"] = compression and {"basename": path.name}
    index.write_text(json.dumps({"version": 2, "shards": [*shards, config]}))
    return path


def texts_and_numbers(data):
    """The samples of a shard whose columns are a `str` and then an `int`."""
    offsets = struct.unpack_from(f"<{struct.unpack_from('<I', data)[0]}I", data, 4)
    return [struct.unpack_from(f"<{struct.unpack_from('<I', data, at)[0]}sq", data, at + 4) for at in offsets]


class Mds(Case):
    suffix = ".mds"

    def write(self, path, numbers):
        samples = [(text_of(n).ljust(150), struct.pack("<q", n)) for n in numbers]
        write_shard(path, {"text": ("str", None), "id": ("int", 8)}, samples)

    def library(self, path):
        return [{"text": text, "id": n} for text, n in texts_and_numbers(path.read_bytes())]

    def read(self, files, *features, **options):
        return fl.read_mds(files, *features, **options)

    def damage(self, path, record):
        replace_in(path, b"\x96\0\0\0" + text_of(record), b"\x97\0\0\0" + text_of(record))
