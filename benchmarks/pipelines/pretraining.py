import bisect

import numpy as np
import tensorflow as tf
from tokenizers import Tokenizer

from benchmarks.peers import tfdata
from benchmarks.peers.tokenizer import fastest_call
from examples.pipelines.pretraining import LENGTH, WEIGHTS

DOCUMENTS = 500  # Tokenised and packed at a time.


def pack(documents):
    """Best fit, longest first. tf.data has no packing, and a loop of its ops is far slower than Python."""
    pieces = [ids[start : start + LENGTH] for ids in documents for start in range(0, len(ids), LENGTH)]
    rooms, placed = [], []  # Each row's (free space, number, segments), sorted; and where each piece goes.
    for ids in sorted(pieces, key=len, reverse=True):
        best = bisect.bisect_left(rooms, (len(ids),))
        free, row, segments = rooms.pop(best) if best < len(rooms) else (LENGTH, len(rooms), 0)
        bisect.insort(rooms, (free - len(ids), row, segments + 1))
        placed.append((ids, row, LENGTH - free, segments + 1))
    tokens = np.zeros((len(rooms), LENGTH), np.int32)
    segment_ids, positions = np.zeros((2, len(rooms), LENGTH), np.int32)
    order, counting = np.random.permutation(len(rooms)), np.arange(LENGTH, dtype=np.int32)
    for ids, row, start, segment in placed:
        where = order[row], slice(start, start + len(ids))
        tokens[where], segment_ids[where], positions[where] = ids, segment, counting[: len(ids)]
    return tokens, segment_ids, positions


def pipeline(folder, batch_size=16):
    encode = fastest_call(Tokenizer.from_file(str(folder / "tokenizer.json")))

    def tokenise(texts):
        return pack(encode([text.decode() for text in texts]))

    def prepare(*parts):
        texts = tf.io.parse_example(tf.concat(parts, 0), {"text": tf.io.FixedLenFeature([], tf.string)})[
            "text"
        ]
        arrays = tf.numpy_function(tokenise, [texts], [tf.int32] * 3)
        arrays = [tf.ensure_shape(array, [None, LENGTH]) for array in arrays]
        return dict(zip(["ids", "ids_segment_ids", "ids_positions"], arrays, strict=True))

    # Fixed shares of each group cost less than `sample_from_datasets` on every record.
    corpora = [
        tfdata.by_batch(folder / name, lambda ds: ds, round(DOCUMENTS * w)) for name, w in WEIGHTS.items()
    ]
    ds = tf.data.Dataset.zip(*corpora).map(prepare, num_parallel_calls=2)
    return ds.rebatch(batch_size, drop_remainder=True).prefetch(2)
