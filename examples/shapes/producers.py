"""Each producer knows one size. The queue knows both, and refuses a producer that conflicts."""

import numpy as np

import feedline as fl

points = [np.ones((5, 3), "float32")] * 4

with fl.Queue(16) as q:
    q.feed(fl.from_sequence(points, "float32[?, 3]"))
    q.feed(fl.from_sequence(points, "float32[5, ?]"))
    try:
        q.feed(fl.from_arrays(np.ones((4, 5, 2), "float32")))
    except fl.ShapeError as error:
        print(error)
    batches = q.dataset().batch(4, drop_remainder=True)
    print(sum(1 for _ in batches), "batches of", batches.spec)
