"""The programs in examples/shapes run, and print what they set out to show."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "shapes").glob("*.py"))
SHOWS = {
    "like_numpy": ["float64[2*n + 1] equals NumPy"],
    "prefetch_queue": ["device 3 took 3 of (float32[128, 32, 32, 3], int32[128])", "drop_remainder=True"],
    "producers": ["3 is not 2", "2 batches of float32[4, 5, 3]"],
    "scalar_arguments": ["int64[4]", "batch_size must be a scalar", "rank 2 and shape [1, 2]"],
    "stored_sizes": ["uint8[height, width, channel]", "cannot batch", "uint8[batch, 16, 16, 3]"],
    "weights": ["When built: weights of rank 1", "While iterating: weights of rank 1 and shape [2]"],
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, capsys):
    runpy.run_path(str(example))
    printed = capsys.readouterr().out
    assert [line for line in SHOWS[example.stem] if line not in printed] == []
