"""Formats of each kind that the interface allows, as their authors would write them."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from feedline.core.column import nest
from feedline.core.ragged import to_values
from tests.formats.case import text_of
from tests.formats.records.support import framed

SPEC = {"id": "int64[]", "text": "bytes[]"}
ROW = np.dtype([("id", ">i8"), ("text", "S56")])


class Sketch:
    """The least that a format is. It is no subclass, and gives an array and a list."""

    suffixes = (".rows",)

    def spec(self, file):
        return SPEC

    def blocks(self, file):
        (count,) = struct.unpack("<Q", file.read(0, 8))
        if count * ROW.itemsize + 8 != file.size:
            raise fl.DataError("its count is wrong.")
        sizes = {start: min(100, count - start) for start in range(0, count, 100)}
        return [fl.Block(n, n * ROW.itemsize, 8 + start * ROW.itemsize) for start, n in sizes.items()]

    def read(self, file, block, names):
        rows = np.frombuffer(file.read(block.place, block.nbytes), ROW)
        return {"id": rows["id"], "text": rows["text"].tolist()}

    @staticmethod
    def encode(ids):
        return struct.pack("<Q", len(ids)) + np.array([(n, text_of(n)) for n in ids], ROW).tobytes()


class Fixed(Sketch, fl.Format):
    def take(self, file, rows, names):
        rows = file.gather(8 + rows * ROW.itemsize, ROW.itemsize).values.view(ROW)
        return {name: rows[name] for name in names}

    def class_names(self, file):
        return (names := file.sibling(".names")) and names.read(0, names.size).decode().split()


class Parquet(fl.Format):
    """A library reads the file, and a block comes in pieces."""

    suffixes, damage = (".parquet",), (pa.ArrowInvalid, OSError)

    def spec(self, file):
        return SPEC

    def blocks(self, file):
        metadata = pq.read_metadata(file.open())
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [fl.Block(group.num_rows, group.total_byte_size, n) for n, group in enumerate(groups)]

    def read(self, file, block, names):
        reader = pq.ParquetFile(file.open(), page_checksum_verification=True)
        for batch in reader.iter_batches(64, [block.place], list(names), use_threads=False):
            yield {name: batch[name].to_numpy(zero_copy_only=False) for name in names}

    @staticmethod
    def encode(ids):
        table = pa.table({"id": pa.array(ids, "int64"), "text": pa.array(map(text_of, ids), "binary")})
        pq.write_table(table, out := pa.BufferOutputStream(), row_group_size=300, write_page_checksum=True)
        return out.getvalue().to_pybytes()


class Lines(fl.Format):
    """It has no table, and parses late."""

    suffixes, compressions, damage = (".jsonl",), ("gzip", "bzip2", "zstd"), (json.JSONDecodeError,)

    def spec(self, file):
        return SPEC

    def scan(self, file, place, names, tolerant):
        with file.stream(place := place or 0) as stream:
            memory, rest = bytearray(5000), b""
            while count := stream.readinto(memory):
                *lines, rest = (rest + memory[:count]).split(b"\n")
                edges = place + np.cumsum([0, *(len(line) + 1 for line in lines)])
                yield fl.Block(len(lines), edges[-1] - place, place, offsets=edges[:-1]), {"record": lines}
                place = edges[-1]
        if rest:
            raise fl.DataError("the last line is cut short.")

    def take_at(self, file, starts, sizes, names):
        return {"record": nest(file.gather(starts, sizes))}

    def decoder(self, names):
        def decode(stored):
            lines = to_values(stored["record"], fl.Spec("bytes[]"))
            rows = [json.loads(np.asarray(line, object).item()) for line in lines]
            return {name: [row[name] for row in rows] for name in names}

        return decode

    @staticmethod
    def encode(ids):
        return b"".join(b'{"id": %d, "text": "%s"}\n' % (n, text_of(n)) for n in ids)


class Forwards(Lines):
    """It can only be read from its start."""

    take_at = None

    def scan(self, file, place, names, tolerant):
        assert place is None
        for block, columns in super().scan(file, None, names, tolerant):
            yield fl.Block(block.rows, block.nbytes), columns


def examples(ids):
    def entry(key, kind, value):
        return field(1, field(1, key) + field(2, field(kind, field(1, value))))

    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    return framed(field(1, entry(b"id", 3, varint(n)) + entry(b"text", 1, text_of(n))) for n in ids)
