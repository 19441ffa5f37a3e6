"""An independent writer of TFRecord bytes, and ways to read and damage files."""

import contextlib
import functools
import itertools
import os
import resource
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from feedline.core.failures import attempt
from feedline.core.ragged import to_values
from feedline.formats.reading.source import Source
from feedline.formats.tfrecord.format import open_records


@functools.cache
def _byte_crc(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


def crc32c(data):
    state = 0xFFFFFFFF
    for byte in data:
        state = state >> 8 ^ _byte_crc((state ^ byte) & 255)
    return state ^ 0xFFFFFFFF


@functools.cache
def checksum(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(payload)) + payload + checksum(payload) for payload in payloads)


def payloads(count, size=100, seed=0):
    """Distinct payloads, of one size or of sizes in a range."""
    rng = np.random.default_rng(seed)
    return [rng.bytes(size if isinstance(size, int) else rng.integers(*size)) for _ in range(count)]


def bulk(count, size, seed=0):
    """Payloads that take up much room, drawn from a few so that their checksums are soon known."""
    pool = payloads(7, (size, size + 50), seed)
    return [pool[index] for index in np.random.default_rng(seed).integers(0, 7, count)]


def write(path, records, compress=bytes):
    path.write_bytes(compress(framed(records)))
    return path


def flipped(data, byte, bit=0):
    return data[:byte] + bytes([data[byte] ^ 1 << bit]) + data[byte + 1 :]


def opened(files):
    return files if isinstance(files, Source) else open_records(files)


def contents(files, raw):
    return [
        np.asarray(each, object).item() for each in to_values(files.decoder([0])(raw).columns[0], files.spec)
    ]


def each_streamed(files, on_damage=None):
    files = opened(files)
    for number in range(len(files.paths)):
        for piece in files.pieces(number, [0], tolerant=bool(on_damage)):
            if piece.error:
                on_damage(piece.error)
            else:  # One at a time if need be, so that those before a damaged payload come.
                chunks, failed = attempt(
                    lambda rows, raw=piece.raw: contents(files, raw.take(rows)), piece.rows, go_on=False
                )
                yield from itertools.chain.from_iterable(chunks)
                if failed:
                    raise failed[min(failed)]


def streamed(files, **options):
    return list(each_streamed(files, **options))


def taken(files, numbers, tolerant=False):
    return contents(files, files.taker([0], tolerant)(np.array(numbers, np.int64)))


def gathered(files):
    files = opened(files)
    return taken(files, range(files.counts(copy=True).sum()))


def cached(kind):
    """The indexes or the copies in the cache folder."""
    return sorted(
        Path(os.environ["FEEDLINE_CACHE"]).glob(
            {"index": "index-v2/*.index", "copy": "copies-v2/*/*.whole", "decoded": "decoded-*/*"}[kind]
        )
    )


@contextlib.contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def python(code, *args, **environment):
    """Run `code` in a new process, which has this module's names."""
    program = f"import sys\nfrom {__name__} import *\n{textwrap.dedent(code)}"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, args)],
        cwd=Path(__file__).parents[3],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
