"""What a resume costs, and what share of the work one rank of 8 does: `python -m benchmarks.ranks`.

The job is the hard one: filter, tokenise and pack, where a batch's rows depend on every count before it. All
figures are CPU seconds of this process, with nothing computed ahead. Grain is the peer, on the same
documents.
"""

import itertools
import resource
import time

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

import feedline as fl

DOCUMENTS, LENGTH, BATCH, RANKS, STEPS = 20_000, 512, 64, 8, 300


def corpus():
    rng, words = np.random.default_rng(0), [f"w{n}" for n in range(5000)]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return [" ".join(rng.choice(words, rng.integers(5, 400))) for _ in range(DOCUMENTS)], tokenizer


def feedline(texts, tokenizer, ranks, lanes=None):
    ds = fl.from_arrays(texts).shuffle().repeat().filter(lambda text: fl.text.length(text) > 100)
    ds = ds.map(lambda text: {"ids": fl.text.tokenize(text, tokenizer)}).pack(LENGTH, method="concatenate")
    batches = iter(ds.batch(BATCH).prefetch(0).distribute(0, ranks, lanes=lanes))
    return batches, batches.state_dict, batches.load_state_dict


def grain(texts, tokenizer, ranks):
    """Each rank packs its own shard, so the batches, and a state, hold for that number of ranks alone."""
    import grain

    ds = grain.MapDataset.source(texts).shuffle(0)[::ranks].repeat().filter(lambda text: len(text) > 100)
    ds = ds.map(lambda text: {"ids": np.int32(tokenizer.encode(text).ids)})
    ds = ds.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    ds = grain.experimental.ConcatThenSplitIterDataset(ds, length_struct={"ids": LENGTH})
    batches = iter(ds.batch(BATCH // ranks))
    return batches, batches.get_state, batches.set_state


def seconds(batches, steps):
    start = time.process_time()
    for _ in itertools.islice(batches, steps):
        pass
    return time.process_time() - start


def measure(start):
    seconds(start(1)[0], 2)  # Loads the kernels.
    (batches, save, _), whole, resumes = start(1), 0.0, []
    for steps in (STEPS // 10, STEPS * 8 // 10, STEPS // 10):
        whole += seconds(batches, steps)
        (again, _, load), state, before = start(1), save(), time.process_time()
        load(state)
        resumes.append(time.process_time() - before + seconds(again, 1))
    return whole, seconds(start(RANKS)[0], STEPS), *resumes[:2]


def main():
    data = corpus()
    systems = {
        "feedline": lambda ranks: feedline(*data, ranks),
        "feedline, lanes": lambda ranks: feedline(*data, ranks, RANKS),
        "Grain": lambda ranks: grain(*data, ranks),
    }
    print(f"{'':16}{'whole run':>10}{'rank of 8':>10}{'share':>7}{'resume at 10%':>15}{'at 90%':>8}")
    for name, start in systems.items():
        whole, rank, early, late = measure(start)
        print(f"{name:16}{whole:10.2f}{rank:10.2f}{rank / whole:7.1%}{early:15.3f}{late:8.3f}")
    print(f"Peak memory of all three: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


if __name__ == "__main__":
    main()
