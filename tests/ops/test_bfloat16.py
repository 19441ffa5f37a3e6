import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import assert_like_numpy, ragged

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
ROWS = [(x - 25).astype(BFLOAT16) for x in ragged("float32", [300, 5, 1, 290])]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (
            x * 0.1 + 1,
            np.exp(x / 9),
            np.clip(x, 0, 1),
            np.where(x > 0, x, 0.1),
            x.astype("uint8") * 0,
        ),
        lambda x: (x.sum(), x.mean(), x.cumsum(), x.max(), np.sort(x), x.argmax(), x.argmin(), np.unique(x)),
        lambda x: (np.pad(x, 2, constant_values=0.1), x[::-1], np.median(x), np.dot(x, x), x[:1] @ x[:1]),
    ],
)
def test_it_computes_as_numpy_does(fn):
    assert_like_numpy(fn, "bfloat16[n]", ROWS)


def test_it_is_padded_cached_and_written(tmp_path):
    ds = fl.from_sequence([{"x": x} for x in ROWS])
    assert ds.spec == {"x": "bfloat16[?]"}
    assert ds.padded_batch(4, fill=-np.inf).first()["x"][2, 1] == -np.inf
    for stored in (
        ds.cache(tmp_path / "cache"),
        fl.read_tfrecords(fl.write_tfrecords(tmp_path / "a.tfrecords", ds)),
    ):
        for _ in range(2):
            for ours, x in zip(stored, ROWS, strict=True):
                np.testing.assert_array_equal(ours["x"], x, strict=True)


def test_the_stand_in_knows_the_name_before_anything_has_imported_it():
    code = "import feedline.numpy as np; print(np.zeros(2, 'bfloat16').dtype)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "bfloat16"
