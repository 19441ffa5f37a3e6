"""The `tfrecord` package under PyTorch's DataLoader."""

import itertools

from tfrecord.iterator_utils import shuffle_iterator
from tfrecord.reader import tfrecord_loader
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.peers import WINDOW
from benchmarks.workload import CORES, shards


class Records(IterableDataset):
    """Each worker reads its own files, which is faster than the package's draw of a file for each record."""

    def __init__(self, files, features, window):
        self.files, self.features, self.window = files, features, window

    def __iter__(self):
        worker = get_worker_info()
        files = itertools.cycle(self.files[worker.id % len(self.files) :: worker.num_workers])
        records = itertools.chain.from_iterable(tfrecord_loader(file, None, self.features) for file in files)
        return shuffle_iterator(records, self.window // worker.num_workers)


def batches(folder, features, collate, batch_size, window=WINDOW):
    """`collate` does all the work on a list of records, in a worker. Tensors come back in shared memory."""
    records = Records(shards(folder), features, window)
    return DataLoader(records, batch_size, num_workers=CORES, collate_fn=collate)
