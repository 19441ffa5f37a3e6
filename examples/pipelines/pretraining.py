"""Language-model pretraining: two corpora mixed 70/30, tokenised and packed, and resumed on two ranks."""

import tempfile
from collections import Counter
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

import feedline as fl

LENGTH = 2048
WEIGHTS = {"web": 0.7, "books": 0.3}


def pipeline(folder, batch_size=16):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    corpora = [fl.read_tfrecords(folder / name).shuffle().repeat() for name in WEIGHTS]
    documents = fl.mix(corpora, list(WEIGHTS.values()))
    sequences = documents.map(lambda document: {"ids": fl.text.tokenize(document["text"], tokenizer)})
    return sequences.pack(LENGTH, overflow="split").batch(batch_size)


def write_records(folder, count=20_000):
    rng = np.random.default_rng(0)
    letters = np.array(list(ascii_lowercase))
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(20_000)], object)
    frequency = Counter()
    for name, typical_words in (("web", 200), ("books", 500)):
        lengths = rng.lognormal(np.log(typical_words), 0.7, count // 2).astype(int) + 1
        documents = [words[rng.zipf(1.2, length) % len(words)].tolist() for length in lengths]
        frequency.update(word for document in documents for word in document)
        (folder / name).mkdir()
        records = ({"text": " ".join(document)} for document in documents)
        fl.write_tfrecords(folder / name / "train.tfrecord", records, shards=8)

    # The commonest words are whole tokens, and the others are spelled in pieces.
    common = [word for word, _ in frequency.most_common(8000)]
    pieces = ["[PAD]", "[UNK]", *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase), *common]
    tokenizer = Tokenizer(models.WordPiece({piece: number for number, piece in enumerate(pieces)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 1000)
        ds = pipeline(Path(folder))
        print(ds.explain())

        with ds.iterator() as batches:
            next(batches)
            state, expected = batches.state_dict(), next(batches)["ids"]
        halves = []
        for rank in range(2):  # In training, each is a process that calls `ds.distribute()`.
            with ds.distribute(rank, 2).iterator() as batches:
                batches.load_state_dict(state)
                halves.append(next(batches)["ids"])
        print("Resumed on two ranks with the same batch:", np.array_equal(np.concatenate(halves), expected))
