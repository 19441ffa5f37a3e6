import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl
from tests.ops.mapping import assert_like_numpy, guard_error, mapped, ragged, spec_of


@pytest.mark.parametrize(("length", "points"), [(32, None), (400, 512), (401, 256), (33, 64), (2048, None)])
def test_the_kernel_agrees_with_numpy_to_the_last_place(length, points):
    rows, spec = ragged("float32", [3, 0, 17, 1], length), f"float32[n, {length}]"
    together = mapped(lambda x: np.fft.rfft(x, points), spec, rows)
    for ours, row in zip(together, rows, strict=True):
        np.testing.assert_allclose(ours, np.fft.rfft(row, points), 2e-7, 1e-9, strict=True)
    np.testing.assert_array_equal(mapped(lambda x: np.fft.rfft(x, points), spec, rows[2:3])[0], together[2])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_other_transforms(dtype):
    def fn(x):
        return np.fft.irfft(np.fft.rfft(x, axis=0), axis=0), np.fft.ifft(np.fft.fft(x, 5, norm="ortho"))

    assert_like_numpy(fn, f"{dtype}[n, 6]", ragged(dtype, [10, 7, 10], 6))


def test_a_spectrogram_knows_its_shape():
    def spectrogram(audio):
        frames = sliding_window_view(audio, 400)[::160] * np.hanning(400).astype("float32")
        return np.log(abs(np.fft.rfft(frames, 512)) + 1e-6)

    assert spec_of(spectrogram, "float32[16000]") == "float32[98, 257]"
    assert spec_of(np.fft.rfft, "float64[n]") == "complex128[n // 2 + 1]"


def test_what_cannot_be_transformed():
    assert guard_error(np.fft.rfft, "float32[n]", [[1.0], []], "too short").record == 1
    with pytest.raises(fl.ShapeError, match="takes real numbers"):
        spec_of(np.fft.rfft, "complex64[4]")
