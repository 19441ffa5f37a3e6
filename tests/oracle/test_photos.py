import numpy as np
import pytest

from feedline.ops.image.decoding import decode
from feedline.ops.image.resizing import resize


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic", "area"])
def test_plain_resizes_are_within_one_level(tf, method):
    rng = np.random.default_rng(0)
    for _ in range(100):
        image, size = rng.integers(0, 256, (*rng.integers(1, 90, 2), 3), np.uint8), rng.integers(1, 90, 2)
        expected = tf.image.resize(image, size, method).numpy().astype(float)
        for pixels, target in ((image, expected.clip(0, 255)), (image.astype("float32"), expected)):
            assert np.abs(resize(pixels, *size, method=method, antialias=False) - target).max() < 1


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [3, 4])
def test_pngs_of_sixteen_bits(tf, shared, channels, dtype):
    paths = sorted((shared / "images" / "pngsuite").glob("*16.png"))
    assert len(paths) > 20
    for path in paths:
        expected = tf.io.decode_png(path.read_bytes(), channels, dtype).numpy()
        np.testing.assert_array_equal(decode(path.read_bytes(), channels, dtype=dtype), expected, path.name)
