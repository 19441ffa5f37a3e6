import numpy as np
import pytest

import feedline as fl

CASES = {
    "adjust_brightness": [-0.3, 0, 0.1, 1],
    "adjust_contrast": [0, 0.4, 1, 2.5],
    "adjust_saturation": [0, 0.4, 1, 1.8, 50],
    "adjust_hue": [-1, -0.5, -0.07, 0, 1 / 6, 0.2, 0.93],
}


def picture(dtype):
    """Two frames, with the greys, primaries and ties between channels that HSV has to get right."""
    rng = np.random.default_rng(0)
    frames = np.stack([rng.integers(0, 200, (31, 45, 3)), rng.choice([0, 128, 255], (31, 45, 3))])
    return (frames if dtype == "uint8" else frames / 255).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 1), ("float32", 1e-5)])
@pytest.mark.parametrize("name", CASES)
def test_colour_agrees_with_tensorflow(tf, name, dtype, tolerance):
    for amount in CASES[name]:
        result = getattr(fl.image, name)(picture(dtype), amount)
        assert result.dtype == dtype
        expected = getattr(tf.image, name)(picture(dtype), amount).numpy()
        np.testing.assert_allclose(result.astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("sigma", "size"), [(0.1, 23), (1.3, 23), (2.0, 3), (2.0, None)])
def test_blur_agrees_with_a_convolution_in_tensorflow(tf, sigma, size):
    radius = (size or 13) // 2
    weights = tf.nn.softmax(-(tf.range(-radius, radius + 1.0) ** 2) / (2 * sigma**2))
    square = tf.tile((weights[:, None] * weights)[..., None, None], [1, 1, 3, 1])
    padded = tf.pad(picture("float32"), [[0, 0], [radius, radius], [radius, radius], [0, 0]], "REFLECT")
    expected = tf.nn.depthwise_conv2d(padded, square, [1] * 4, "VALID").numpy()
    np.testing.assert_allclose(fl.image.gaussian_blur(picture("float32"), sigma, size), expected, atol=1e-5)
    np.testing.assert_allclose(fl.image.gaussian_blur(picture("uint8"), sigma, size), expected * 255, atol=1)
