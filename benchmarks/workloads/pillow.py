"""An existing PyTorch dataset: Pillow decodes a photograph, crops and flips it, and torch normalises it.

Both systems run the same dataset on as many workers, in epochs of 2,048 items and batches of 64.
"""

import itertools
import random

import numpy as np

from benchmarks.workload import CORES, Data, Workload
from benchmarks.workloads.photos import BATCH, MEAN, SIZE, STD, real_photos

COUNT = 2048


def write(folder):
    for number, data in enumerate(real_photos()):
        (folder / f"{number}.jpg").write_bytes(data)


class Photos:
    def __init__(self, folder):
        self.paths = sorted(folder.glob("*.jpg"))

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        import torch
        from PIL import Image, ImageOps

        image = Image.open(self.paths[index % len(self.paths)]).convert("RGB")
        side = random.uniform(0.3, 1) * min(image.size)
        left, top = (random.uniform(0, size - side) for size in image.size)
        image = image.resize((SIZE, SIZE), Image.BILINEAR, (left, top, left + side, top + side))
        pixels = torch.from_numpy(np.array(ImageOps.mirror(image) if random.random() < 0.5 else image))
        pixels = pixels.permute(2, 0, 1).contiguous().float()
        mean, std = (torch.from_numpy(each)[:, None, None] for each in (MEAN, STD))
        return {"image": pixels.sub_(mean).div_(std), "label": index % 10}


def epochs(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def feedline(folder):
    import feedline as fl

    return epochs(fl.from_torch(Photos(folder), BATCH, shuffle=True).with_options(threads=CORES))


def dataloader(folder):
    from torch.utils.data import DataLoader

    options = {"num_workers": CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    return epochs(DataLoader(Photos(folder), BATCH, shuffle=True, **options))


WORKLOADS = {"pillow": Workload(Data("pillow", write), {"feedline": feedline, "DataLoader": dataloader})}
