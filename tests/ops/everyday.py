"""Lines of everyday NumPy, and elements to run them on. Statements are parted by `; `, and lines by ` | `."""

import math
import re

import numpy as np

import feedline as fl

SPEC = {
    "img": "uint8[h, w, 3]", "mask": "uint8[h, w]", "vol": "float32[h, w, 4]", "boxes": "float32[n, 4]",
    "lab": "int64[n]", "pts": "float64[p, 3]", "T": "float32[k, k]", "v": "float32[k]", "ts": "float32[t]",
    "gaps": "float32[t, 3]", "e": "int64[2, m]", "i": "int64[]", "f": "float32[]", "s": "bytes[]",
    "words": "bytes[n]",
}  # fmt: skip
SIZES = {"h": 6, "w": 8, "n": 5, "p": 7, "k": 4, "t": 20, "m": 9}
STATIC = {key: re.sub(r"\b[a-z]\b", lambda name: str(SIZES[name[0]]), text) for key, text in SPEC.items()}
LUT = np.arange(256, dtype="uint8")[::-1]


def element(seed, longer=0):
    rng, (h, w, n, p, k, t, m) = np.random.default_rng(seed), (size + longer for size in SIZES.values())
    root = rng.normal(size=(k, k))
    return {
        "img": rng.integers(0, 256, (h, w, 3), "uint8"),
        "mask": rng.integers(0, 4, (h, w), "uint8"),
        "vol": rng.random((h, w, 4), "float32"),
        "boxes": rng.random((n, 4), "float32"),
        "lab": rng.integers(0, 4, n),
        "pts": rng.normal(size=(p, 3)),
        "T": np.float32(root @ root.T + np.eye(k)),
        "v": rng.random(k, "float32"),
        "ts": np.float32(rng.normal(size=t) * 3),
        "gaps": np.float32(np.where(rng.random((t, 3)) < 0.1, np.nan, rng.random((t, 3)))),
        "e": rng.integers(0, 9, (2, m)),
        "i": np.int64(1 + seed % 3),
        "f": np.float32(rng.random()),
        "s": bytes(rng.choice(list(b"aB c./"), 8 + 4 * longer).tolist()),
        "words": np.array([b"ab"[: rng.integers(3)] for _ in range(n)], object),
    }


def function_of(line, numpy):
    *statements, result = line.split("; ")
    setup, result = compile("\n".join(statements), line, "exec"), compile(result, line, "eval")

    def function(example):
        names = {"np": numpy, "la": numpy.linalg, "fl": fl, "math": math, "LUT": LUT, **example}
        exec(setup, names)
        return eval(result, names)

    return function


def lines(text):
    return re.split(r" \| |\n", text.strip())


STATISTICS = """
np.median(vol) | np.median(img, (0, 1)) | np.median(boxes, axis=1, keepdims=True) | np.median([f, 1, i])
np.median(ts.copy(), overwrite_input=True) | np.percentile(vol, [0.5, 99.5]) | np.percentile(img, 30, axis=0)
np.quantile(ts, 0.9) | np.quantile(ts, f) | np.quantile(vol, [[0.1], [0.7]], (0, 2), keepdims=True)
np.quantile(lab, 0.5, method='nearest') | np.nanpercentile(gaps, [5, 50], 0) | np.nanquantile(gaps, 0.2)
np.nanmedian(gaps, 0) | np.nanmean(gaps) | np.nanmean(gaps, 0, 'float64') | np.nanstd(gaps, axis=0, ddof=1)
np.nanvar(gaps) | np.nanmin(gaps, 0) | np.nanmax(gaps) | np.nansum(gaps, 1) | np.nanprod(gaps, -1)
np.nanargmax(gaps, 0) | np.nanargmin(gaps) | np.nancumsum(gaps, 0) | np.nancumprod(gaps)
np.average(ts, weights=abs(ts)) | np.average(pts, 1, [1, 2, 3], returned=True) | np.average(img, axis=(0, 1))
np.mean(ts, where=ts > 0) | np.sum(vol, 0, where=vol > 0.5) | ts.max(where=ts < 0, initial=-9)
np.prod(lab, initial=2) | np.std(ts, where=ts > 0) | np.var(ts, correction=1) | np.min(ts, initial=f)
np.amin(ts, initial=f) | np.amax(ts, initial=f) | np.any(lab, where=lab > 1) | np.all(lab, where=lab > 1)
np.cov(pts.T.copy()) | np.cov(pts, rowvar=False) | np.cov(ts) | np.corrcoef(ts, ts**2) | np.cov(boxes)
np.histogram(ts, 10, (0, 1)) | np.histogram(img, np.arange(0, 257, 32)) | np.histogram(ts, i, density=True)
np.histogram(ts, 'auto') | np.histogram(ts, 4, (-9, ts.max()), weights=ts) | np.histogram_bin_edges(ts, 3)
np.histogram2d(pts[:, 0], pts[:, 1], (3, 4)) | np.histogram2d(ts, ts, [0, 1, 2]) | np.bincount(e[0])
np.bincount(mask.ravel(), minlength=5) | np.bincount(lab, boxes[:, 0], minlength=i)
np.bincount(lab[lab > 8], minlength=2) | np.allclose(ts, 0) | np.array_equal(ts, ts) | np.array_equal(lab, e)
np.array_equiv(lab, 1) | np.vdot(T, T) | np.add.reduce(ts) | np.maximum.reduce(img, axis=(0, 1))
np.logical_and.reduce([ts > 0, ts < 1]) | np.bitwise_or.reduce(mask, None) | np.maximum.accumulate(ts)
np.add.accumulate(img, 1) | np.subtract.outer(ts, v) | np.add.reduceat(ts, [0, 15])
np.maximum.reduceat(vol, lab, 1) | np.logaddexp.reduce(boxes, 1, keepdims=True)
"""
SIGNALS = """
np.cumulative_sum(img, axis=1, include_initial=True) | np.cumulative_prod(v) | np.gradient(ts)
np.gradient(vol) | np.gradient(mask, 2.0, axis=1) | np.gradient(ts, np.arange(ts.size) ** 2) | np.unwrap(ts)
np.unwrap(vol, axis=0, period=0.5) | np.trapezoid(vol, axis=1) | np.trapezoid(ts, ts)
np.ediff1d(lab, to_begin=0) | np.ediff1d(ts) | np.convolve(ts, np.ones(3) / 3, 'same') | np.convolve(v, ts)
np.convolve(v, ts, 'valid') | np.correlate(ts, v) | np.correlate(ts, ts, 'full')
np.interp(np.linspace(0, 1, 8), np.sort(ts), ts) | np.interp(ts, np.arange(3), np.ones(3))
np.digitize(ts, np.sort(v)) | np.fix(ts) | np.i0(v) | np.iscomplex(ts) | np.isreal(ts)
np.nan_to_num(gaps, nan=f) | np.polyval([1, 2], ts) | np.polyval(v, img)
np.polyfit(pts[:, 0], pts[:, 1:], 2) | np.polyder(v) | np.polyint(v) | np.polymul(v, v) | np.vander(v, 3)
np.hanning(ts.shape[0]) * ts | np.hamming(i) | np.blackman(i) | np.bartlett(i) | np.kaiser(i, 5)
np.fft.fftfreq(ts.size, 0.1) | np.fft.rfftfreq(ts.size) | np.fft.fftshift(vol) | np.fft.ifftshift(vol, 1)
np.fft.fft2(vol) | np.fft.fftn(vol) | np.fft.ifft2(vol, (3, 5), (0, 1)) | np.fft.ifftn(ts)
np.fft.rfft2(mask) | np.fft.irfft2(np.fft.rfft2(mask), mask.shape) | np.fft.rfftn(vol, axes=(1, 0))
np.fft.irfftn(vol) | np.fft.rfft(ts, 2 * ts.size + i) | np.fft.irfft(ts, i + 3) | np.fft.fft(vol, i, 0)
np.fft.ifft(ts, i)
"""
LINEAR = """
np.einsum('ij,nj->ni', T[:3, :3], pts) | np.einsum('...c,c', img, [0.3, 0.6, 0.1]) | np.einsum('ii', T)
np.einsum('ba', boxes) | np.einsum('i,ij,j->', v, T, v, optimize=True) | np.einsum('h...c->c...h', vol)
np.einsum(T, [0, 1], v, [1]) | np.einsum(vol, [..., 0], [0, ...]) | np.einsum('nc,mc->nm', pts, pts[:, :1])
np.tensordot(img, np.ones(3), 1) | np.tensordot(vol, mask, ([0, 1], [0, 1])) | la.tensordot(v, v, axes=0)
np.dot(T[:, :3], img[..., None]) | np.inner(ts, ts) | np.inner(pts, img) | np.inner(2, v)
la.multi_dot([v, T, T]) | np.vecdot(pts, pts) | la.vecdot(pts, pts, axis=0) | np.matvec(T, v)
np.vecmat(v, T) | np.cross(pts, pts[::-1]) | np.cross(pts, [0, 0, 1]) | la.cross(pts[0], pts[1])
np.cross(pts.T, pts[0], axis=0) | np.cross(pts[0], np.eye(3)) | np.kron(mask, np.ones((2, 2), 'uint8'))
np.kron(v, T) | np.trace(T) | T.trace(1) | la.trace(vol) | np.diag(T) | np.diag(v, -1) | np.diag(boxes, 2)
np.diagonal(vol, -1, 2, 0) | T.diagonal(i) | la.diagonal(vol) | np.diagflat(e) | la.inv(T)
la.inv(np.stack([T, 2 * T])) | la.cholesky(T) | la.matrix_power(T, 3) | la.pinv(pts) | la.det(T)
la.slogdet(T).logabsdet | la.matrix_rank(pts) | la.cond(T) | la.eigh(T) | la.eigvalsh(T, 'U') | la.svd(pts)
la.svd(boxes, full_matrices=False).Vh | la.svd(vol, compute_uv=False) | la.svdvals(pts) | la.qr(pts)
la.qr(pts, 'r') | la.qr(pts, 'complete') | la.solve(T, v) | la.solve(T, T) | la.solve(np.eye(3) + 1, pts[0])
la.solve(T[:2, :2], [1, 2]) | la.lstsq(pts, pts[:, 0] ** 2) | la.norm(T, 2) | la.norm(pts, 3, axis=1)
la.norm(T, 'nuc', keepdims=True) | la.vector_norm(vol, axis=(0, 1)) | la.matrix_norm(vol) | vol.mT
la.matmul(e, e.T)
"""
ARRANGING = """
np.partition(ts, 15) | np.argpartition(ts, 3) | np.partition(vol, [1, 2], 0) | np.argpartition(-ts, i)[:i]
np.partition(vol, -2, None) | x = ts.copy(); x.partition(3); x | np.lexsort((e[1], e[0])) | np.lexsort(e)
np.searchsorted(ts, v, sorter=np.argsort(ts)) | np.unique(e, axis=1) | np.unique(mask, True, True, True, 0)
np.unique(words, return_counts=True) | np.sort(words) | np.unique_counts(mask) | np.unique_inverse(mask)
np.unique_all(lab) | np.sort(np.unique_values(lab)) | np.setdiff1d(lab, [0])
np.intersect1d(lab, e[0], return_indices=True) | np.union1d(lab, e) | np.setxor1d(lab, e)
np.insert(ts, 0, 0) | np.insert(pts, 3, 1, axis=1) | np.insert(lab, i, [7, 8]) | np.insert(ts, lab, lab)
np.insert(pts, [1], [[1, 2]], axis=1) | np.insert(pts, 1, pts[:2], 0) | np.delete(boxes, 0, axis=1)
np.delete(boxes, lab, 0) | np.delete(boxes, [0, 0, 2], 1) | np.delete(ts, np.s_[::i]) | np.delete(words, i)
np.delete(ts, ts > 0) | np.block([[T, v[:, None]], [v, 1]]) | np.block([ts, 1, v]) | np.pad(ts, 2, 'mean')
np.pad(mask, (1, i), 'maximum') | np.pad(ts, (1, 2), 'reflect', reflect_type='odd')
np.pad(vol, [(1, 0), (0, 2), (0, 0)], 'linear_ramp') | np.rot90(vol, i) | np.rot90(T, i) | np.flip(vol, i - 1)
np.resize(lab, (i, 4)) | np.compress(lab > 1, boxes, 0) | boxes.compress(lab > 1, 0)
np.extract(mask > 1, mask) | np.choose(mask, [mask, 1, 2, 9]) | np.choose(i, T) | np.trim_zeros(lab)
np.packbits(mask > 0) | np.packbits(mask > 0, axis=1) | np.unpackbits(mask) | np.unpackbits(img, 2, 5)
ts.view('int32') | vol.view(np.uint8) | vol.view('complex64') | np.apply_along_axis(np.sort, 0, T)
np.apply_along_axis(lambda row: row[:2].sum(), 1, pts) | np.unravel_index(vol.argmax(), vol.shape)
np.unravel_index(e, (3, 3)) | np.ravel_multi_index(e, (9, 9)) | np.ravel_multi_index((lab, i), mask.shape)
tuple(np.hsplit(boxes, 4)) | tuple(np.vsplit(e, 2)) | tuple(np.dsplit(vol, [1])) | np.rollaxis(img, 2)
np.rollaxis(img, 0, 3) | np.broadcast_arrays(ts[:, None], v, 1) | np.meshgrid(ts, v)
np.meshgrid(v, lab, [1, 2], indexing='ij', sparse=True) | vol[np.ix_(lab, lab)]
mask[np.ix_(mask[:, 0] > 0, [1, 2])] | ts[i : i + 8] | vol[i : i + 2, i : i + 3]
np.divide(ts, 2, out=np.zeros_like(ts), where=ts > 0) | np.iscomplexobj(ts) | np.isrealobj(ts) | s.lower()
s.upper() | s.strip(b'a ') | s.lstrip() | s.rstrip() | s.replace(b'.', words[0]) | s.removeprefix(b'a')
s.removesuffix(b'/') | s.startswith((b'a', b'B')) | s.endswith(b'c') | s.count(b'a') | s.find(b'c')
s.rfind(b'c') | s.split(b'/')[-1] | s.rsplit(b'.', 1)[0] | s.splitlines()[0] | img * f.item()
ts * lab[:1].item() | boxes[0].tolist()[2] * ts
"""
MAKING = """
c = np.full((20, 20, 3), 114, np.uint8); c[i : i + img.shape[0], : img.shape[1]] = img; c
a = np.zeros((9, 9), 'float32'); a[e[0], e[1]] = 1; a | d = np.zeros(9); np.add.at(d, e[0], 1); d
a = np.zeros((9, 9), int); np.maximum.at(a, (e[0], e[1]), e[0]); a | m = np.eye(4); m[:3, 3] = pts[0]; m
m = np.identity(3, np.float32); row = m[0]; row += f; m | a = np.empty((lab.size, 2)); a[:] = i; a
a = np.zeros_like(LUT); a[lab] = 1; a | a = np.empty_like(ts); a.fill(2); a | a = np.arange(6); a[i] = 0; a
np.array([[np.cos(f), -np.sin(f)], [np.sin(f), np.cos(f)]]) | np.array([[f, 0], [0, 1]], np.float32)
np.array([f, 1.0]) | np.array(img.shape) | np.array(mask.shape[::-1] * 2, 'float32') | np.array(ts, ndmin=2)
np.asarray(img, dtype=np.float32) | b = boxes.copy(); np.asarray(b)[0] = 0; b
b = boxes.copy(); np.array(b)[0] = 0; b | np.asanyarray([i, 2]) | np.ascontiguousarray(img[..., ::-1])
np.copy(img) | np.float32(img) | np.uint8(lab) | np.float32([f, 2]) | np.bool(i - 1)
img * np.int64(lab.size) | np.zeros(np.intp(lab.size)) + lab | np.asarray(LUT)[mask] | np.take(LUT, mask)
np.eye(4)[lab] | np.array([[1, 2], [3, 4], [5, 6], [7, 8]])[mask] | np.zeros((boxes.shape[0], 1))
np.ones(pts.shape[0], bool) | np.full(mask.shape, f) | np.tile([1, 2], (lab.size, 1)) | np.repeat([1, 2], i)
np.broadcast_to(1.5, mask.shape) | np.arange(pts.shape[0]) | np.arange(i - 2) | np.arange(0, ts.size, i)
np.arange(0, f, 0.1) | np.arange(i, dtype='float32') | np.linspace(0, pts.shape[0] - 1, 4)
np.linspace(0, ts[0], 4) | np.linspace(-1, 1, ts.size, endpoint=False) + ts
np.linspace(pts[0], pts[1], i, axis=1) | np.linspace(0, f, 5, retstep=True) | np.logspace(0, f, 3)
np.geomspace(1, i, 3) | np.eye(pts.shape[0]) | np.eye(i, 4, 1, 'uint8') | np.identity(i)
np.tri(lab.size, dtype=bool) | np.indices(mask.shape) | np.indices((i, 2), sparse=True) | np.mgrid[:i, :i]
np.mgrid[0 : mask.shape[0], 1:4, 0:1:3j] | np.mgrid[i:9:2] | np.ogrid[: mask.shape[0], : mask.shape[1]]
np.diag_indices(i) | np.tril_indices(i) | T[np.triu_indices(T.shape[0], 1)] | np.tril_indices_from(T)
np.triu_indices_from(T) | np.r_[ts, 0] | np.r_[0, lab, 1.5] | np.r_[:i, 0:1:3j, f] | np.r_[pts, pts]
np.c_[pts, pts[:, :1]] | np.c_[lab, np.ones(lab.size)] | np.frombuffer(s, 'uint8')
np.frombuffer(s, '>i2') + 0 | np.frombuffer(s, '>u2', 2, i) + 0 | np.frombuffer(s, np.int32, offset=4)
np.sum([i, 2, lab.size]) | np.prod(img.shape) | np.sqrt([f, 4]) | np.maximum.reduce([ts, -ts])
np.clip(0.5, f, 1) | np.max(mask.shape) | la.norm([f, i], 3) | np.fromfunction(lambda y, x: y * x, mask.shape)
np.asfortranarray(img) | np.isscalar(f) | np.isscalar(ts) | np.hstack([lab, ts], dtype='float32')
np.piecewise(ts, [ts < 0], [np.negative, 1]) | np.polyadd(v, ts) | np.polysub(v, ts)
np.frombuffer(ts.tobytes(), 'uint8') | lab.byteswap() | np.round(ts, i) | np.around(ts, i) | la.outer(v, ts)
np.roots(np.array([1.0, -2.0])) * f | sum(ts[k] for k in np.arange(3)) | np.where([i > 1, True], 1, 2)
img.transpose(np.array([2, 0, 1])) | fl.lookup(lab, np.arange(5)[::-1]) | np.pad(lab, np.array([1, 2]))
"""
FINE_POINTS = """
pts - pts[:1] | vol * vol[-1:, :1] | pts[:0] - pts[:0][:1] | np.where(lab[:1] > 1, ts, 0)
b = boxes.copy(); b[lab > 1] = boxes[:1]; b | np.broadcast_to(pts[:1], (i, 3)) | T[lab[:1], lab]
np.fft.irfft(np.fft.rfft(ts), ts.size) | np.fft.fft(ts, 2 * ts.size) | T[np.diag_indices_from(T)]
a = np.zeros((), 'float32'); b = a; a += pts[0, 0]; b | a = np.array(f); a[...] = 2; a + f
a = ts.copy(); a.conj()[0] = 1; np.float32(a)[1] = 2; a | a = np.array(np.sin([1, 2, 3, 4])); a[i] = f; a
a = np.zeros(()); np.sum(np.float16(vol * 6e4), out=a); a | np.cumsum(ts, out=np.zeros(ts.size))
vol * lab.size**-1 | (lab.size > 5) * (lab.size > 2) | np.array([[lab.size, f], [1, 2]], 'uint8')
isinstance(img, np.ndarray) | isinstance(np.zeros(2), np.ndarray) | isinstance(f, np.ndarray)
img[:1] + img[:, :1] | pts[:0] + pts[:1] | pts[:1] * np.ones((4, 3))
"""
TEXTS = STATISTICS, SIGNALS, LINEAR, ARRANGING, MAKING, FINE_POINTS
LINES = [line for text in TEXTS for line in lines(text)]
