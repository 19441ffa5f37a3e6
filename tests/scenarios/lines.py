"""The lines of NumPy that random programs are made of."""

import re

import numpy as np

DTYPES = [
    "bool",
    "uint8",
    "uint8",
    "int8",
    "uint16",
    "int32",
    "int64",
    "int64",
    "float32",
    "float32",
    "float64",
]
UFUNCS = sorted({u.__name__ for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature})

# x and y are earlier values, and i an integer scalar from 0 to 2. Each <WORD> is drawn from `choices`.
ELEMENTWISE = """
np.<UNARY>(x) ; np.<BINARY>(x, y) ; np.<BINARY>(x, <NUMBER>) ; x <OP> y ; x <OP> <NUMBER> ; <NUMBER> <OP> x
x <OP> i ; x <OP> x.shape[<AXIS>] ; x * (x.shape[<AXIS>] / 2) ; x <OP> np.arange(3).astype(<DTYPE>)
-x ; ~x ; x.astype('float32') ** 2
(abs(x) % 100).astype(<DTYPE>) ; x.astype('float32') / 255 ; x.astype('float16') ; x.astype('uint8') * 3 + 1
np.where(x > 1, x, y) ; np.where(x, <SMALL>, y) ; np.where(i == 1, x, 0.5)
np.select([x > 3, x > 1], [x, y])
np.clip(x, 1, 4) ; np.clip(x, None, 300) ; np.clip(x, -1, y) ; x.clip(0.5, 2) ; np.round(x / 3, <SMALL>)
np.isin(x, [1, 2, 5]) ; np.isin(x, y) ; np.nan_to_num(x / y) ; np.isclose(x, y) ; np.digitize(x, [0, 2, 4])
"""
REDUCING = """
np.<REDUCE>(x) ; np.<REDUCE>(x, axis=<AXIS>, keepdims=<FLAG>) ; np.<REDUCE>(x, axis=<FIRST>)
x.sum(axis=<AXES>) ; np.ptp(x, <AXIS>)
x.max(axis=<AXES>, initial=1) ; x.mean(axis=<AXES>) ; x.var(axis=<AXIS>, ddof=1) ; x.sum(dtype='float32')
x - x.mean(axis=<AXIS>, keepdims=True) ; np.cumsum(x) ; x.cumsum(<AXIS>) ; np.cumprod(x, <AXIS>)
np.sort(x, <AXIS>) ; np.argsort(x, <AXIS>, stable=True) ; np.diff(x, 2, <AXIS>) ; np.diff(x, prepend=0)
np.searchsorted(np.sort(x, None), y, <SIDE>) ; np.searchsorted([0, 2, 2, 5], x, <SIDE>) ; np.unique(x)
np.unique(x, True, True, True)[<SMALL> + 1] ; np.outer(x, y) ; np.fft.rfft(x, 4, <AXIS>).real
"""
JOINING = """
np.concatenate([x, y], <AXIS>) ; np.concatenate([x, x, x], <AXIS>) ; np.concatenate([x, y], None)
np.concatenate([[1], x, [2]]) ; np.stack([x, y], <AXIS>) ; np.stack([x, x * 2], -1) ; np.stack([x, x])
np.hstack([x, x]) ; np.vstack([x, x]) ; np.dstack([x, x]) ; np.column_stack([x, y]) ; np.append(x, i)
np.split(x, 2, <AXIS>)[1] ; np.split(x, [1, 3], <AXIS>)[<SMALL>] ; np.array_split(x, 3, <AXIS>)[<SMALL>]
np.tile(x, 2) ; np.tile(x, (i, 1)) ; np.repeat(x, <SIZE>, <AXIS>) ; np.repeat(x, (x.ravel() > 1) * 2)
np.repeat(x, fl.arange(x.shape[0]), 0) ; np.roll(x, <INDEX>, <AXIS>) ; np.roll(x, 1) ; np.tril(x, <INDEX>)
np.triu(x) ; np.zeros_like(x) ; np.ones_like(x, dtype=<DTYPE>) ; np.full_like(x, i) ; fl.full((<SIZE>, 2), i)
fl.full(x.shape, 1.5, 'float32') ; fl.arange(<SIZE>) ; fl.arange(i, x.shape[0], 2) ; fl.arange(x.size, i, -1)
"""
GATHERING = """
x[x > 1] ; x[y > 1] ; x[fl.arange(x.shape[0]) % 2 == 0] ; x[..., fl.arange(x.shape[-1]) != i] ; x[[0, -1]]
x[:, [1, 0, 1]] ; x[[0, 1], [1, 0]] ; x[[0], :, [0]] ; x[0, ..., [0, 0]] ; x[None, [[0], [0]], <SLICE>]
x[<SLICE>, fl.arange(i)] ; x[i == 1] ; x[np.nonzero(x)] ; np.flatnonzero(x) ; np.argwhere(x[None])
fl.take(x, fl.arange(i), <AXIS>) ; fl.take(np.arange(12.0).reshape(6, 2), (x > 1) * 3 - i)
np.take(x, [0, 2]) ; fl.take(x, i)
np.take(np.append(x, 1), [-7, 9], mode='wrap') ; np.take_along_axis(x, np.argsort(x, -1, stable=True), -1)
fl.one_hot((x > 1) + i - 1, 3, <DTYPE>) ; fl.one_hot((x.ravel() > 1) + i, 20).sum(axis=0)
fl.one_hot((x.ravel() > 1) * 2, i + 3, <DTYPE>).max(axis=0, initial=0)
fl.cond(i == 1, lambda: np.flip(x), lambda: x)
fl.cond(x.size > 0, lambda v: v.max(), lambda v: v.dtype.type(0), x)
fl.switch(i, [lambda: x[x > 1], lambda: x.ravel(), lambda: np.append(x, x)])
fl.cond(i > 0, lambda: fl.cond(i > 1, lambda: x * x, lambda: x + x), lambda: x)
"""
MOVING = """
x[<SLICE>] ; x[..., <SLICE>] ; x[<SLICE>, <SLICE>] ; x[<INDEX>] ; x[:, <INDEX>] ; x[None] ; x[..., None] ; x.T
x.reshape(-1) ; x.reshape(-1, 2) ; x.reshape(x.shape[::-1]) ; x.reshape(1, x.size) ; np.swapaxes(x, 0, <AXIS>)
np.moveaxis(x, <AXIS>, -1) ; np.expand_dims(x, <AXIS>) ; np.squeeze(x[None], 0) ; np.flip(x, <AXIS>)
np.flip(x) ; np.atleast_2d(x) ; fl.decode_raw(b'abcdef', 'uint8')[i : x.size]
np.pad(x[None], <SMALL>) ; np.pad(x, [(i, 1)] * x.ndim, constant_values=1) ; np.pad(x[None], 1, <MODE>)
np.broadcast_to(x, (<SIZE>, *x.shape)) ; np.rot90(x) ; fl.ensure_shape(x, x.shape)
fl.pad_to(x[None], (2, *[size + 1 for size in x.shape]))
np.lib.stride_tricks.sliding_window_view(x, 2, <AXIS>)
"""
WRITING = """
written(x, np.s_[<SLICE>], 1) ; written(x, np.s_[..., <SLICE>], i) ; written(x, <INDEX>, x[-1] > 1)
written(x, np.s_[<SLICE>, <SLICE>], 0) ; written(x, np.s_[::-1], x) ; written(x, np.s_[1:], x[:-1])
written(x, x > 1, 0) ; written(x, x > 1, x[x > 1][::-1]) ; written(x, [0, -1], 1) ; written(x, ..., y > 1)
written(x, np.s_[..., [1, 0]], x[..., :2]) ; written(written(x, np.s_[:i], 1), np.s_[..., -1:], x[..., :1])
written(x, np.s_[[0, 0], [1, 1]], i) ; written(x, fl.arange(x.shape[0]) != i, x.dtype.type(1))
"""
TABLED = """
np.median(x, <AXIS>) ; np.percentile(x * 1.0, [10, 60], <AXIS>) ; np.nanmax(x, <AXES>) ; np.nansum(x, <AXIS>)
np.partition(x, 1, <AXIS>) ; np.maximum.accumulate(x, <AXIS>) ; np.add.reduce(x, <AXIS>)
np.gradient(x, axis=<AXIS>) ; np.insert(x, i, 1, <AXIS>) ; np.delete(x, <INDEX>, <AXIS>)
np.diagonal(x, <INDEX>) ; np.packbits(x > 1, <AXIS>) ; np.unique(x, axis=<AXIS>) ; np.einsum('...i->...', x)
np.fft.fftshift(x, <AXIS>) ; np.bincount((x > 1).ravel())
"""
# NumPy calls other BLAS routines for these, so they are compared loosely, and nothing builds on them.
ROUNDED = """
x @ x.T ; x @ y ; np.dot(x, np.ones(3, 'float32')) ; np.linalg.norm(x) ; np.linalg.norm(x, 1, <AXIS>) ; x ** y
np.fft.irfft(np.fft.rfft(x, axis=<AXIS>), 4, <AXIS>) ; np.abs(np.fft.fft(x, norm='ortho'))
"""


def split(text):
    return re.split(r" ; |\n", text.strip())


FAMILIES = [split(text) for text in (ELEMENTWISE, REDUCING, JOINING, GATHERING, MOVING, WRITING)]
ROUNDED_LINES = split(ROUNDED)


def choices(rank):
    axes = list(range(-rank, rank)) or [1]
    return {
        "UNARY": [u for u in UFUNCS if (getattr(np, u).nin, getattr(np, u).nout) == (1, 1)],
        "BINARY": [u for u in UFUNCS if (getattr(np, u).nin, getattr(np, u).nout) == (2, 1) and u != "power"],
        "OP": ["+", "-", "*", "/", "//", "%", "&", "|", "^", ">>", "<", ">=", "==", "!="],
        "REDUCE": "sum prod mean std var min max any all count_nonzero argmax argmin".split(),  # noqa: SIM905
        "NUMBER": [2, 3, "(-1)", 300, 0.5, True, "np.float32(1.5)", "np.int16(7)"],
        "SMALL": [0, 1, 2],
        "SIZE": [0, 2, "i", "x.size"],
        "INDEX": [0, 1, -1, "i", "-i"],
        "SLICE": [":", "1:", ":-1", "::2", "::-1", "i:", ":i", "i:i + 2", "-2:", "3:0:-2", ":x.size // 2"],
        "AXIS": axes,
        "FIRST": [0 if rank else None],
        "AXES": [(0,), (0, 1), (-2, -1), (0, -1)],
        "FLAG": [False, True],
        "DTYPE": [repr(dtype) for dtype in DTYPES],
        "SIDE": ["'left'", "'right'"],
        "MODE": ["'edge'", "'reflect'", "'wrap'"],
    }


def filled(line, random, rank, **more):
    words = choices(rank) | more
    return re.sub(r"<([A-Z]+)>", lambda word: str(random.choice(words[word[1]])), line)


def written(x, index, values):
    x = np.atleast_1d(x).copy()
    x[index] = values
    return x
