"""One queue of CIFAR-10 batches feeds four devices, and each knows the batch's shape with no reshape."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import feedline as fl
from feedline.recipes import cifar10

SPEC = ("float32[128, 32, 32, 3]", "int32[128]")

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    fl.write_tfrecords(
        f"{folder}/train.tfrecords", ({"image": rng.bytes(3072), "label": 0} for _ in range(300))
    )

    def device(number):
        batches = q.dataset().take(3)
        return f"device {number} took {sum(1 for _ in batches)} of {batches.spec}"

    with fl.Queue(8, SPEC) as q, ThreadPoolExecutor(4) as pool:
        q.feed(cifar10.load(folder, "train", 128, data_format="channels_last"))
        print(*pool.map(device, range(4)), sep="\n")

    one_epoch = cifar10.load(folder, "train", 128, data_format="channels_last", epochs=1)
    try:
        fl.Queue(8, SPEC).feed(one_epoch)
    except fl.ShapeError as error:
        print(error)
