"""Weights against values: checked when the pipeline is built if the specs can tell, else on each element."""

import feedline as fl


def weighted(example):
    fl.assert_broadcastable(example["weights"], example["losses"])
    return example["losses"] * example["weights"]


try:
    fl.from_arrays({"weights": [[1.0, 2.0]], "losses": [[[0.5], [0.5]]]}).map(weighted)
except fl.ShapeError as error:
    print("When built:", error)

ds = fl.from_arrays({"weights": [[1.0], [1.0, 2.0]], "losses": [[0.5], [0.5, 0.5, 0.5]]}).map(weighted)
try:
    list(ds)
except fl.GuardError as error:
    print("While iterating:", error)
