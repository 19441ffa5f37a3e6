"""An independent writer of TFRecord bytes, and ways to read and damage files."""

import contextlib
import functools
import os
import resource
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from feedline.formats.tfrecord.records import RecordFiles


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


def contents(chunk):
    return [chunk.columns[0].row(row).tobytes() for row in range(chunk.rows)]


def each_streamed(files, **options):
    files = files if isinstance(files, RecordFiles) else RecordFiles(files)
    for block in files.stream(**options):
        yield from contents(block.read(np.arange(block.rows)))


def streamed(files, **options):
    return list(each_streamed(files, **options))


def gathered(files):
    files = files if isinstance(files, RecordFiles) else RecordFiles(files)
    return contents(files.read(np.arange(files.count())))


def cached(kind):
    """The indexes or the copies in the cache folder."""
    return sorted(
        Path(os.environ["FEEDLINE_CACHE"]).glob(
            {"index": "index/*.index", "copy": "copies*/*/*.tfrecord"}[kind]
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
