"""What the fuzzers share: changes to bytes, and memory whose bounds the processor checks."""

import ctypes
import mmap

import numpy as np

from feedline.core.column import RaggedColumn
from tests.formats.protos import varint

_LIBC = ctypes.CDLL(None)


class Fenced:
    """Memory between two pages that cannot be touched."""

    def __init__(self, pages=4):
        self.memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        for page in (0, pages + 1):
            address = ctypes.c_void_p(self.memory.ctypes.data + page * mmap.PAGESIZE)
            assert _LIBC.mprotect(address, mmap.PAGESIZE, 0) == 0
        self.inside = self.memory[mmap.PAGESIZE : -mmap.PAGESIZE]

    def column(self, payload, rng):
        gap = rng.choice([0, 0, rng.randrange(300), self.inside.size - len(payload)])
        start = self.inside.size - len(payload) - gap
        self.inside[start : start + len(payload)] = np.frombuffer(payload, np.uint8)
        return RaggedColumn(self.inside, np.array([[len(payload)]]), np.array([start]))


def fenced(shape, dtype, rng):
    """Like `np.empty`, with one end or the other against a page that cannot be touched."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    inside = Fenced(size // mmap.PAGESIZE + 1).inside
    return inside[rng.choice([0, *[inside.size - size] * 3]) :][:size].view(dtype).reshape(shape)


def mutated(rng, payload):
    data = bytearray(payload)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data) or 1)
        match rng.randrange(8):
            case 0 | 1 | 2 if data:
                data[at] ^= 1 << rng.randrange(8)
            case 3 | 4:
                data[at : at + 1] = rng.choice([b"\0", b"\x0a", b"\x12", b"\x1a", b"\x7f", b"\x80", b"\xff"])
            case 5:
                data[at : at + 10] = varint(rng.choice([2**31 - 1, 2**35 - 1, 2**63 - 1, -1]), 10)
            case 6:
                del data[at : at + rng.choice([1, 2, 10_000])]
            case _:
                data[at:at] = rng.randbytes(rng.randint(1, 3))
    return bytes(data)


def damaged(rng, clean):
    """Like `mutated`, for a whole file: it aims at the two ends, at words, and at text."""
    data = bytearray(clean)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        near = min(int(rng.expovariate(1 / rng.choice([30, 300]))), len(data))
        at = rng.choice([near, near, len(data) - near, *(rng.randint(0, len(data)) for _ in range(3))])
        width, run = rng.choice([1, 2, 4, 8]), rng.choice([4, 8, 40, 512])
        match rng.randrange(10):
            case 0 | 1 | 2 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 3 | 4:
                at, top = at - at % rng.choice([1, width]), 256**width
                word = rng.choice([0, 1, top // 2 - 1, top // 2, top - 1, rng.randrange(top)])
                data[at : at + width] = word.to_bytes(width, rng.choice(["big", "little"]))
            case 5:
                data[at : at + 1] = bytes([rng.choice(b'\n\r ",;\\[]{}():-.019e')])
            case 6:
                data[at : at + run] = bytes(len(data[at : at + run]))
            case 7:
                data[at : at + rng.choice([0, run])] = data[rng.randint(0, len(data)) :][:run]
            case 8:
                del data[at : at + rng.choice([1, run, len(data)])]
            case _:
                data[at : at + 10] = mutated(rng, data[at : at + 10])
    return bytes(data)
