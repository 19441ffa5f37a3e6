"""A function of an index, as a map-style dataset under PyTorch's DataLoader."""

import os

from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.workload import CORES

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


class Items(Dataset):
    def __init__(self, item, count):
        self.item, self.count = item, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.item(index)


def batches(item, count, batch_size):
    """One endless pass, so that workers never restart. They stack each batch straight into shared memory."""
    items = Items(item, count)
    sampler = RandomSampler(items, num_samples=2**40)
    return DataLoader(items, batch_size, sampler=sampler, num_workers=CORES, multiprocessing_context="fork")
