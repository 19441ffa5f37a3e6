"""The long tail of NumPy: each function's shape rule. NumPy itself checks the call, and computes the result.

A function that has an op of its own comes here only with the arguments that the op does not take.
An entry's second part says when one call can serve a whole column. It must then give the very same bits.
"""

from typing import Any

import numpy as np
from numpy import fft, linalg

from feedline.core.dim import Dim, minimum
from feedline.ops.numpy.table import rules
from feedline.ops.numpy.table.entry import Entry, along, over, stacked
from feedline.ops.numpy.table.rules import (
    accumulated,
    broadcast,
    count,
    fourier,
    like,
    reduced,
    resized,
    same,
    scalar,
    shape,
    size,
    sizes,
    unknown,
    without,
)


def _quantile(a: Any, q: Any, axis: Any = None, *_: Any, keepdims: Any = False, **__: Any) -> rules.Shape:
    return shape(q) + reduced(a, axis, keepdims=keepdims)


def _square(N: Any, M: Any = None, *_: Any, **__: Any) -> rules.Shape:
    return [size(N), size(N if M is None else M)]


_ufunc: Any = np.ufunc
_LAST_TWO = (-2, -1)

# fmt: off
TABLE: list[tuple[Entry, list[Any]]] = [
    # Statistics
    (Entry(reduced, over), [
        np.median, np.average, np.nansum, np.nanprod, np.nanmean, np.nanstd, np.nanvar, np.nanmin, np.nanmax,
    ]),
    (Entry(reduced, along), [np.nanargmin, np.nanargmax]),
    (Entry(reduced), [
        np.nanmedian, np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax,
        np.any, np.all,
    ]),
    (Entry(_quantile, over), [np.percentile, np.quantile]),
    (Entry(_quantile), [np.nanpercentile, np.nanquantile]),
    (Entry(rules.covariance), [np.cov, np.corrcoef]),
    (Entry(rules.histogram), [np.histogram]),
    (Entry(rules.histogram2d), [np.histogram2d]),
    (Entry(lambda a, bins=10, *_, **__: [rules.bin_count(bins) + 1]), [np.histogram_bin_edges]),
    (Entry(unknown), [np.bincount, np.extract, np.arange, np.polyder]),
    (Entry(unknown), [np.polyint, np.polyadd, np.polysub, np.polymul]),
    (Entry(scalar), [np.allclose, np.array_equiv, np.vdot]),
    # The methods of ufuncs
    (Entry(lambda _u, a, axis=0, *_, **options: reduced(a, axis, **options), along), [_ufunc.reduce]),
    (Entry(lambda _u, a, axis=0, *_, **__: shape(a), along), [_ufunc.accumulate]),
    (Entry(lambda _u, a, at, axis=0, *_, **__: resized(a, axis, lambda _: count(at))), [_ufunc.reduceat]),
    (Entry(lambda _u, a, b, **_: shape(a) + shape(b)), [_ufunc.outer]),
    # Signals
    (Entry(accumulated, along), [np.nancumsum, np.nancumprod, np.cumulative_sum, np.cumulative_prod]),
    (Entry(lambda a, *_, axis=None, **__: shape(a), over), [np.gradient]),
    (Entry(lambda a, discont=None, axis=-1, **_: shape(a), along), [np.unwrap]),
    (Entry(lambda y, x=None, dx=1, axis=-1: without(y, axis)), [np.trapezoid]),
    (Entry(lambda a, to_end=(), to_begin=(): [Dim()]), [np.ediff1d]),
    (Entry(rules.convolve), [np.convolve]),
    (Entry(lambda a, v, mode="valid": rules.convolve(a, v, mode)), [np.correlate]),
    (Entry(same), [np.interp, np.digitize, np.flip, np.fix, np.i0, np.iscomplex, np.isreal, np.nan_to_num]),
    (Entry(same), [np.round, np.around, np.piecewise, np.ndarray.byteswap]),
    (Entry(lambda p, x: broadcast(shape(p)[1:], shape(x))), [np.polyval]),
    (Entry(lambda x, y, deg, rcond=None, w=None: [size(deg) + 1, *shape(y)[1:]]), [np.polyfit]),
    (Entry(lambda x, N=None, increasing=False: [count(x), count(x) if N is None else size(N)]), [np.vander]),
    (Entry(lambda M, *_: [size(M)]), [np.hanning, np.hamming, np.blackman, np.bartlett, np.kaiser]),
    (Entry(lambda n, d=1: [size(n)]), [fft.fftfreq]),
    (Entry(lambda n, d=1: [size(n) // 2 + 1]), [fft.rfftfreq]),
    (Entry(lambda a, axes=None: shape(a), over), [fft.fftshift, fft.ifftshift]),
    (Entry(fourier(rules.whole_spectrum)), [fft.fftn, fft.ifftn]),
    (Entry(fourier(rules.half_spectrum)), [fft.rfftn]),
    (Entry(fourier(rules.from_half_spectrum)), [fft.irfftn]),
    (Entry(fourier(rules.whole_spectrum, _LAST_TWO)), [fft.fft2, fft.ifft2]),
    (Entry(fourier(rules.half_spectrum, _LAST_TWO)), [fft.rfft2]),
    (Entry(fourier(rules.from_half_spectrum, _LAST_TWO)), [fft.irfft2]),
    (Entry(rules.fourier_1d(rules.whole_spectrum)), [fft.fft, fft.ifft]),
    (Entry(rules.fourier_1d(rules.half_spectrum)), [fft.rfft]),
    (Entry(rules.fourier_1d(rules.from_half_spectrum)), [fft.irfft]),
    # Linear algebra
    (Entry(rules.einsum), [np.einsum]),
    (Entry(rules.tensordot), [np.tensordot, linalg.tensordot]),
    (Entry(rules.dot), [np.dot]),
    (Entry(rules.inner), [np.inner]),
    (Entry(rules.multi_dot), [linalg.multi_dot]),
    (Entry(rules.vecdot), [np.vecdot, linalg.vecdot]),
    (Entry(like("...mn,...n->...m")), [np.matvec]),
    (Entry(like("...n,...nm->...m")), [np.vecmat]),
    (Entry(rules.cross, stacked), [np.cross, linalg.cross]),
    (Entry(rules.kron), [np.kron]),
    (Entry(rules.diagonal), [np.diagonal]),
    (Entry(lambda x, offset=0: rules.diagonal(x, offset, -2, -1)), [linalg.diagonal]),
    (Entry(lambda v, k=0: (rules.diagonal if len(shape(v)) > 1 else rules.diagflat)(v, k)), [np.diag]),
    (Entry(rules.diagflat), [np.diagflat]),
    (Entry(lambda a, offset=0, axis1=0, axis2=1, dtype=None: without(a, (axis1, axis2))), [np.trace]),
    (Entry(like("...mm->...mm"), stacked), [linalg.inv, linalg.cholesky, linalg.matrix_power]),
    (Entry(like("...mn->...nm"), stacked), [linalg.pinv]),
    (Entry(like("...mm->..."), stacked), [linalg.det, linalg.slogdet]),
    (Entry(lambda a, *_, **__: shape(a)[:-2]), [linalg.matrix_rank, linalg.cond, linalg.trace]),
    (Entry(like("...mm->...m,...mm"), stacked), [linalg.eigh]),
    (Entry(like("...mm->...m"), stacked), [linalg.eigvalsh]),
    (Entry(rules.svd, stacked), [linalg.svd]),
    (Entry(lambda x: [*shape(x)[:-2], minimum(*shape(x)[-2:])], stacked), [linalg.svdvals]),
    (Entry(rules.qr, stacked), [linalg.qr]),
    (Entry(rules.solve, stacked), [linalg.solve]),
    (Entry(rules.lstsq), [linalg.lstsq]),
    (Entry(lambda x, ord=None, axis=None, keepdims=False: reduced(x, axis, keepdims=keepdims)), [
        linalg.norm,
    ]),
    (Entry(reduced), [linalg.vector_norm]),
    (Entry(lambda x, **options: reduced(x, _LAST_TWO, **options)), [linalg.matrix_norm]),
    # Sorting and sets
    (Entry(lambda a, kth, axis=-1, *_, **__: accumulated(a, axis), along), [np.partition, np.argpartition]),
    (Entry(lambda a, axis=-1, *_, **__: accumulated(a, axis), takes_bytes=True), [np.sort]),
    (Entry(lambda keys, axis=-1: shape(keys)[1:]), [np.lexsort]),
    (Entry(lambda a, v, *_, **__: shape(v)), [np.searchsorted]),
    (Entry(rules.unique, takes_bytes=True), [np.unique]),
    (Entry(lambda x: rules.unique(x, return_counts=True)), [np.unique_counts]),
    (Entry(lambda x: rules.unique(x, return_inverse=True)), [np.unique_inverse]),
    (Entry(lambda x: rules.unique(x, True, True, True)), [np.unique_all]),
    (Entry(unknown, takes_bytes=True), [np.setdiff1d, np.intersect1d, np.union1d, np.setxor1d]),
    (Entry(unknown), [np.unique_values]),
    (Entry(scalar, takes_bytes=True), [np.array_equal]),
    # Rearranging
    (Entry(rules.insert), [np.insert]),
    (Entry(rules.delete, takes_bytes=True), [np.delete]),
    (Entry(rules.block), [np.block]),
    (Entry(rules.pad), [np.pad]),
    (Entry(rules.rot90), [np.rot90]),
    (Entry(lambda a, new_shape: sizes(new_shape)), [np.resize]),
    (Entry(lambda condition, a, axis=None: resized(a, axis, lambda _: Dim())), [np.compress]),
    (Entry(lambda a, choices, mode="raise": broadcast(shape(a), *rules.entries(choices))), [np.choose]),
    (Entry(lambda filt, *_, **__: [Dim() for _ in shape(filt)]), [np.trim_zeros]),
    (Entry(lambda a, axis=None, **_: resized(a, axis, lambda n: (n + 7) // 8), along), [np.packbits]),
    (Entry(rules.unpackbits, along), [np.unpackbits]),
    (Entry(rules.view, stacked), [np.ndarray.view]),
    (Entry(scalar), [np.ndarray.tobytes]),
    (Entry(rules.apply_along_axis), [np.apply_along_axis]),
    # Indices and grids
    (Entry(same), [np.unravel_index]),
    (Entry(lambda multi_index, *_, **__: broadcast(*rules.entries(multi_index))), [np.ravel_multi_index]),
    (Entry(rules.spaced), [np.linspace, np.logspace, np.geomspace]),
    (Entry(_square), [np.eye, np.tri]),
    (Entry(lambda n, dtype=None: _square(n)), [np.identity]),
    (Entry(rules.indices), [np.indices]),
    (Entry(rules.grid), [type(np.mgrid).__getitem__]),
    (Entry(lambda n, ndim=2: [size(n)]), [np.diag_indices]),
    (Entry(unknown), [np.tril_indices, np.triu_indices, np.tril_indices_from, np.triu_indices_from]),
    # The methods of a byte string
    (Entry(scalar, takes_bytes=True), [
        bytes.lower, bytes.upper, bytes.strip, bytes.lstrip, bytes.rstrip, bytes.replace, bytes.removeprefix,
        bytes.removesuffix, bytes.startswith, bytes.endswith, bytes.count, bytes.find, bytes.rfind,
    ]),
    (Entry(unknown, takes_bytes=True), [bytes.split, bytes.rsplit, bytes.splitlines]),
]
# fmt: on

for _entry, _functions in TABLE:
    _entry.register(*_functions)
