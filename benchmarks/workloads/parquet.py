"""The 40 scalars of `tabular`, as 1,638,400 rows in 4 Parquet files. Shuffled batches of 4,096.

The pyarrow loop shuffles within a row group. feedline shuffles all rows, which it decodes once, or in
`parquet-buffered` decodes them anew in each epoch, with a buffer of one row group.
"""

import collections
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.workload import CORES, Data, Workload
from benchmarks.workloads.tabular import BATCH, scalars

FILES, GROUPS, GROUP = 4, 4, 102_400


def write(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(scalars(FILES * GROUPS * GROUP))
    for number in range(FILES):
        pq.write_table(
            table.slice(number * GROUPS * GROUP, GROUPS * GROUP), folder / f"{number}.parquet", GROUP
        )


def feedline(folder, buffer):
    import feedline as fl

    return fl.read_parquet(folder).shuffle(buffer).repeat().batch(BATCH)


def pyarrow_loop(folder):
    import pyarrow.parquet as pq

    rng, groups = np.random.default_rng(0), list(itertools.product(sorted(folder.iterdir()), range(GROUPS)))

    def shuffled(path, group, seed):
        table = pq.ParquetFile(path).read_row_group(group, use_threads=False)
        order = np.random.default_rng(seed).permutation(len(table))
        return {name: table[name].to_numpy().take(order) for name in table.column_names}

    pending = collections.deque()
    with ThreadPoolExecutor(CORES) as pool:
        while True:
            for number in rng.permutation(len(groups)):
                pending.append(pool.submit(shuffled, *groups[number], rng.integers(1 << 32)))
                if len(pending) > CORES:
                    columns = pending.popleft().result()
                    for start in range(0, GROUP, BATCH):
                        yield {name: column[start : start + BATCH] for name, column in columns.items()}


def hugging_face(folder):
    import datasets

    paths, cache = sorted(map(str, folder.iterdir())), folder.with_name("parquet-datasets")
    ds = datasets.Dataset.from_parquet(paths, cache_dir=cache).with_format("numpy")
    for seed in itertools.count():
        yield from ds.shuffle(seed, keep_in_memory=True).iter(BATCH, drop_last_batch=True)


DATA = Data("parquet", write)
WORKLOADS = {
    "parquet": Workload(
        DATA,
        {"feedline": partial(feedline, buffer=None), "pyarrow loop": pyarrow_loop, "datasets": hugging_face},
    ),
    "parquet-buffered": Workload(
        DATA, {"feedline": partial(feedline, buffer=GROUP), "pyarrow loop": pyarrow_loop}
    ),
}
