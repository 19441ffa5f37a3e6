"""Writing the tabular workload's rows from arrays in memory. A batch is the rows of one finished write."""

from benchmarks.workload import Data, Workload
from benchmarks.workloads.tabular import RECORDS, packed, row


def feedline(folder):
    import feedline as fl

    columns = packed(RECORDS)
    while True:
        fl.write_tfrecords(folder / "feedline.tfrecords", fl.from_arrays(columns), shards=8)
        yield columns


def tensorflow(folder):
    from benchmarks.peers import tfdata

    columns = packed(RECORDS // 50)  # So that a write ends many times in a round.
    while True:
        tfdata.write(folder / "tf.tfrecords", (row(columns, n) for n in range(len(columns["label"]))))
        yield columns


SYSTEMS = {"feedline": feedline, "TensorFlow": tensorflow}
WORKLOADS = {"writer": Workload(Data("writer", lambda folder: None), SYSTEMS, varying_axes=(0,))}
