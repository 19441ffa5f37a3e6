"""`fl.text.tokenize`, against the tokenizers' own calls. It runs on either release of `tokenizers`."""

import json
import os
import pickle
import subprocess
import sys
from string import ascii_lowercase

import cloudpickle
import numpy as np
import pytest

import feedline as fl

tokenizers = pytest.importorskip("tokenizers")

IS_RELEASE_1 = hasattr(tokenizers.Tokenizer, "compile")
TEXTS = ["the cat", "", "naïve [SEP] 猫", " ".join(["a long tail"] * 40), "THE\0end", "z"]
CLS, SEP, EOS = 2, 3, 70_000


def made(words=("the", "cat"), **settings):
    """As BERT's. Every word that is not in `words` is spelled out."""
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    pieces = [*special, *ascii_lowercase, *(f"##{letter}" for letter in ascii_lowercase), *words]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    whole = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": each, **flags} for id, each in enumerate(special)],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", CLS], "sep": ["[SEP]", SEP]},
        "model": {"type": "WordPiece", "vocab": {each: id for id, each in enumerate(pieces)}, **model},
    }
    return tokenizers.Tokenizer.from_str(json.dumps(whole | settings))


def own_ids(tokenizer, texts=TEXTS):
    ready = tokenizer.compile() if IS_RELEASE_1 else tokenizer
    return [ready.encode(text).ids for text in texts]


def dataset(tokenizer, texts=TEXTS, **options):
    return fl.from_arrays(texts).map(lambda text: fl.text.tokenize(text, tokenizer, **options))


def ids(tokenizer, texts=TEXTS, **options):
    return [each.tolist() for each in dataset(tokenizer, texts, **options)]


def cut_at(length, direction):
    return {"max_length": length, "direction": direction, "strategy": "LongestFirst", "stride": 0}


@pytest.fixture
def transformers():
    if IS_RELEASE_1:
        pytest.skip("transformers needs an earlier release of tokenizers")
    return pytest.importorskip("transformers")


def test_gives_the_tokenizers_ids():
    expected = own_ids(made())
    assert dataset(made()).spec == "int32[?]"
    assert ids(made(), TEXTS * 50) == expected * 50
    assert ids(made(), eos=EOS) == [[*each, EOS] for each in expected]
    assert fl.text.tokenize(TEXTS[2], made()).tolist() == expected[2]
    assert fl.text.tokenize("", made(post_processor=None)).tolist() == []
    if IS_RELEASE_1:
        assert ids(made().compile()) == expected


def test_several_strings_give_a_row_each():
    tokenizer, expected = made(), own_ids(made())
    batches = fl.from_arrays(TEXTS).batch(4).map(lambda texts: fl.text.tokenize(texts, tokenizer))
    assert [each.tolist() for each in batches] == [expected[:4], expected[4:]]
    chats = fl.from_sequence([TEXTS[:1], [], TEXTS[1:]], "bytes[?]")
    chats = chats.map(lambda turns: fl.text.tokenize(turns, tokenizer))
    assert chats.spec == "int32[?, *]"
    assert [each.tolist() for each in chats] == [expected[:1], [], expected[1:]]


@pytest.mark.parametrize("strategy", ["BatchLongest", {"Fixed": 300}])
def test_never_pads_and_leaves_the_tokenizer_as_it_was(strategy):
    padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    tokenizer = made(padding=padding | {"strategy": strategy, "pad_to_multiple_of": None})
    before, ds = tokenizer.to_str(), dataset(tokenizer, max_length=1000)
    assert tokenizer.to_str() == before
    tokenizer.add_tokens(["tail"])
    assert [each.tolist() for each in ds] == own_ids(made())


def test_cuts_as_the_tokenizer_does_and_keeps_the_special_tokens():
    whole, tokenizer = own_ids(made()), made(truncation=cut_at(5, "Left"))
    assert ids(tokenizer) == own_ids(tokenizer) != whole
    assert ids(tokenizer, max_length=7) == [[CLS, *each[1:-1][-5:], SEP] for each in whole]
    assert ids(made(), max_length=7, eos=EOS) == [[CLS, *each[1:-1][:4], SEP, EOS] for each in whole]


def test_a_fast_tokenizer_of_transformers_gives_what_calling_it_does(transformers):
    for settings in ({}, {"truncation_side": "left", "split_special_tokens": True}):
        fast = transformers.PreTrainedTokenizerFast(tokenizer_object=made(), pad_token="[PAD]", **settings)
        whole, cut = fast(TEXTS)["input_ids"], fast(TEXTS, truncation=True, max_length=6)["input_ids"]
        fast(TEXTS, truncation=True, max_length=3, padding="max_length")  # It stays set on the backend.
        assert ids(fast) == whole
        assert ids(fast, max_length=6) == cut

    class Reversing(transformers.PreTrainedTokenizerFast):
        def __call__(self, text):
            return super().__call__(text[::-1])

    with pytest.raises(fl.ArgumentError, match=r"Reversing does more(.|\n)*backend_tokenizer"):
        dataset(Reversing(tokenizer_object=made()))
    assert ids(Reversing(tokenizer_object=made()).backend_tokenizer) == own_ids(made())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"]
)
def test_real_tokenizers_on_real_text(shared, name):
    from pyarrow import parquet

    texts = parquet.read_table(next(shared.glob("formats/parquet/hf/c4-*")))["text"].to_pylist()
    try:
        tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    assert ids(tokenizer, texts) == own_ids(tokenizer, texts)
    if not IS_RELEASE_1:
        fast = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
        assert ids(fast, texts) == fast(texts)["input_ids"]


def test_a_state_and_a_disk_cache_notice_another_tokenizer(tmp_path):
    with dataset(made()).iterator() as elements:
        next(elements)
        state = elements.state_dict()
    with dataset(made()).iterator() as elements:
        elements.load_state_dict(state)
        assert next(elements).tolist() == own_ids(made())[1]
    other = made(("cat", "the"))
    with dataset(other).iterator() as elements, pytest.raises(fl.StateError):
        elements.load_state_dict(state)
    for tokenizer, caches in ((made(), 1), (made(), 1), (other, 2)):
        assert [each.tolist() for each in dataset(tokenizer).cache(tmp_path)] == own_ids(tokenizer)
        assert sum(path.is_dir() for path in tmp_path.iterdir()) == caches


def test_a_pipeline_that_has_run_can_be_pickled():
    ds = dataset(made())
    ds.first()
    assert [each.tolist() for each in pickle.loads(cloudpickle.dumps(ds))] == own_ids(made())


def test_bytes_that_are_not_utf8_name_their_record(tmp_path):
    tokenizer, texts = made(), [b"the cat"] * 30 + ["un café noir".encode("latin-1"), b"z"]
    fl.write_tfrecords(tmp_path / "a.tfrecord", [{"text": text} for text in texts])
    ds = fl.read_tfrecords(tmp_path / "a.tfrecord")
    with pytest.raises(fl.DataError, match=r"not UTF-8: .* at byte 6(.|\n)*a.tfrecord, record 30, .*'text'"):
        list(ds.map(lambda x: fl.text.tokenize(x["text"], tokenizer)))
    ds = ds.map_python(lambda x: x["text"].item().decode("latin-1"))
    assert (
        list(ds.map(lambda x: fl.text.tokenize(x, tokenizer)))[30].tolist()
        == (own_ids(tokenizer, ["un café noir"])[0])
    )


def test_half_of_an_emoji_names_its_element():
    with pytest.raises(fl.DataError, match=r"(?s)lone surrogate '.ud83d'.*element 1"):
        list(fl.from_sequence([["a", "b"], ["c", "\ud83d"]], "bytes[?]"))


def test_a_text_that_the_tokenizer_refuses_is_named():
    tokenizer = made(model={"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "?"}, added_tokens=[])
    with pytest.raises(fl.DataError, match=r"the tokenizer refused the text(.|\n)*element 20"):
        ids(tokenizer, ["a"] * 20 + ["b", "a"])


def test_mistakes_are_explained():
    dropping = made(model={"type": "BPE", "vocab": {"a": 0}, "merges": [], "dropout": 0.1}, added_tokens=[])
    for tokenizer, options, problem in [
        ("gpt2", {}, "takes a tokenizer of `tokenizers`.* not 'gpt2'"),
        (dropping, {}, "has dropout"),
        (made(), {"eos": "</s>"}, "eos must be an integer"),
        (made(), {"eos": 2**31}, "eos must fit"),
        (made(), {"eos": 1, "max_length": 3}, "no room beside 3 special tokens"),
    ]:
        with pytest.raises(fl.ArgumentError, match=problem):
            dataset(tokenizer, **options)
    with pytest.raises(fl.ShapeError, match=r"takes strings, not int64\[\]"):
        dataset(made(), np.arange(3))


FORKING = """
import os, signal
from tests.ops.test_tokenize import TEXTS, dataset, made, own_ids
ds, expected = dataset(made(), TEXTS * 500), own_ids(made()) * 500
assert [each.tolist() for each in ds] == expected and "RAYON_NUM_THREADS" not in os.environ
if not os.fork():
    signal.alarm(60)
    print([each.tolist() for each in ds] == expected, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_a_fork_does_not_wait_for_its_parents_threads():
    env = os.environ | {"TOKENIZERS_PARALLELISM": "true"}
    assert subprocess.check_output([sys.executable, "-c", FORKING], env=env, text=True) == "True\n"


@pytest.mark.slow
@pytest.mark.parametrize("release", ["tokenizers==0.20.0", "tokenizers>=1,<2"])
def test_other_releases(release, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, release]
    if subprocess.run(install).returncode:
        pytest.skip(f"{release} cannot be installed")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    chosen = "not other_releases and not transformers" + " and not real" * ("==" in release)
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-m", "", "-k", chosen], env=env, check=True
    )
