"""A traced function gives what NumPy gives, in the dtype and shape that were inferred beforehand."""

import numpy as np

import feedline as fl


def program(x):
    both_ways = np.concatenate([x, x[::-1]])
    return np.pad(both_ways, (1, 0)).cumsum() / np.float32(2)


rows = [np.arange(n, dtype="int16") for n in (3, 0, 5)]
ds = fl.from_sequence(rows, "int16[n]").map(program)
for row, result in zip(rows, ds, strict=True):
    np.testing.assert_array_equal(result, program(row), strict=True)
    assert (result.dtype, result.shape) == (ds.spec.dtype, (2 * len(row) + 1,))
print(ds.spec, "equals NumPy")
