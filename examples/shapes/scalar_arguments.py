"""Sizes, counts and flags are values of rank 0. Any other rank is refused by name."""

import numpy as np

import feedline as fl

ds = fl.range(10)
print(ds.map_and_batch(np.square, np.array(4), drop_remainder=np.True_).spec)

for wrong in (
    {"batch_size": [4]},
    {"batch_size": 0},
    {"batch_size": 4, "num_parallel_calls": np.ones((1, 2))},
):
    try:
        ds.map_and_batch(np.square, **wrong)
    except fl.ShapeError as error:
        print(error.problem)
