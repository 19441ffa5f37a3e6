"""The recipes for text and speech."""

import collections
import io
import itertools
import json
import tarfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import feedline as fl
from feedline.recipes import chat, pretraining, speech
from tests.ops.test_tokenize import EOS, made, own_ids, transformers  # noqa: F401

TOKENIZER = made()
RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(list("abcdefgh"), words)) for words in RNG.integers(1, 40, 300)]
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }} {% if m.name %}{{ m.name }} {% endif %}"
    "{% if m.role == 'assistant' %}OPEN{{ m.content }} [SEP]CLOSE{% else %}{{ m.content }} [SEP]{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}a {% endif %}"
)


def written(path, rows):
    if path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=25)
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("name, cached", [("a.parquet", False), ("a.jsonl", False), ("a.parquet", True)])
def test_pretraining_gives_each_token_once_an_epoch(name, cached, tmp_path):
    path = written(tmp_path / name, [{"text": text, "id": n} for n, text in enumerate(TEXTS)])
    cache = tmp_path / "tokens" if cached else None
    ds = pretraining.load(path, TOKENIZER, 1, eos=EOS, length=32, cache=cache, epochs=1)
    assert ds.spec == dict.fromkeys(["input_ids", "labels", "position_ids"], "int64[1, 32]")
    first, second = (np.concatenate([batch["input_ids"][0] for batch in ds]) for _ in range(2))
    expected = collections.Counter(id for ids in own_ids(TOKENIZER, TEXTS) for id in [*ids, EOS])
    assert collections.Counter(first[first > 0].tolist()) == expected
    assert np.count_nonzero(first == 0) < 32
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize("cached", [False, True])
def test_pretraining_resumes_on_other_ranks(cached, tmp_path):
    path = written(tmp_path / "a.parquet", [{"text": text} for text in TEXTS])

    def on(rank, count):
        ds = pretraining.load(
            path, TOKENIZER, 4, eos=EOS, length=32, cache=tmp_path / "tokens" if cached else None
        )
        return ds.distribute(rank, count, lanes=None if cached else 2)

    def ids(batches):
        return np.stack([batch["input_ids"] for batch in itertools.islice(batches, 5)])

    ids(batches := iter(on(0, 1)))
    state, halves = batches.state_dict(), [on(rank, 2) for rank in range(2)]
    for half in halves:
        half.load_state_dict(state)
    np.testing.assert_array_equal(np.concatenate(list(map(ids, halves)), axis=1), ids(batches))


@pytest.fixture
def chatting(transformers):  # noqa: F811
    def tokenizer(opening="", closing=""):
        template = TEMPLATE.replace("OPEN", opening).replace("CLOSE", closing)
        return transformers.PreTrainedTokenizerFast(tokenizer_object=TOKENIZER, chat_template=template)

    return tokenizer


def said(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]


def sequences(ds, tokenizer):
    """Each packed chat's text, and the part of it that has a loss."""
    for batch in ds:
        starts = np.flatnonzero(batch["position_ids"].ravel() == 0)[1:]
        for ids, labels in zip(
            *(np.split(batch[key].ravel(), starts) for key in ("input_ids", "labels")), strict=True
        ):
            if ids.any():
                yield tokenizer.decode(ids), tokenizer.decode(labels[labels != -100])


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
@pytest.mark.parametrize("marks", [(), ("{% generation %}", "{% endgeneration %}")])
def test_chat_has_a_loss_on_the_answers_alone(name, marks, chatting, tmp_path):
    named = [{"role": "system", "content": "x", "name": "n"}, *said("the", "cat")]
    path = written(tmp_path / name, [{"messages": each} for each in (named, said("b c", "d", "e", "f g"))])
    tokenizer = chatting(*marks)
    assert sorted(sequences(chat.load(path, tokenizer, 1, length=32), tokenizer)) == [
        ("s n x [SEP] u the [SEP] a cat [SEP]", "cat [SEP]"),
        ("u b c [SEP] a d [SEP] u e [SEP] a f g [SEP]", "d [SEP] f g [SEP]"),
    ]


def test_chat_leaves_out_what_is_not_to_be_learnt(chatting, tmp_path):
    weighed = said("b", "c", "d", "e")
    weighed[1]["weight"] = 0
    path = written(tmp_path / "a.jsonl", [{"messages": weighed}, {"messages": said("b " * 20, "c")}])
    ds = chat.load(path, tokenizer := chatting(), 1, length=16, overflow="cut")
    assert [answers for _, answers in sequences(ds, tokenizer)] == ["e [SEP]"]
    with pytest.raises(fl.DataError, match="a weight of 0"):
        list(chat.load(path, chatting("{% generation %}", "{% endgeneration %}"), 1))
    path = written(tmp_path / "b.jsonl", [{"messages": [{"from": "gpt", "value": "b"}]}])
    with pytest.raises(fl.DataError, match=r"its 'content', but these have \['from'"):
        list(chat.load(path, tokenizer, 1))


def test_chats_are_cached_until_the_template_changes(chatting, tmp_path):
    path = written(tmp_path / "a.parquet", [{"messages": said("b", "c")}])
    for closing, caches in (("", 1), ("", 1), (" z ", 2)):
        assert list(chat.load(path, chatting("", closing), 1, length=16, cache=tmp_path / "tokens"))
        assert len(list(tmp_path.glob("tokens/*"))) == caches


def test_chats_that_would_teach_the_wrong_thing_are_refused(chatting, tmp_path):
    other = [{"role": "human", "content": "b"}, {"role": "gpt", "content": "c"}]
    path = written(tmp_path / "a.parquet", [{"messages": said("b", "c", "d", "e")}, {"messages": other}])
    with pytest.raises(fl.DataError, match="no answer with the role 'assistant'") as caught:
        list(chat.load(path, chatting(), 1))
    assert caught.value.record == 1
    with pytest.raises(fl.DataError, match="rewrites earlier turns"):
        list(chat.load(path, chatting("{% if loop.last %}z {% endif %}"), 1))


@pytest.mark.slow
def test_chat_with_a_real_template(transformers, tmp_path):  # noqa: F811
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError as error:
        pytest.skip(f"it cannot be downloaded: {error}")
    messages = said("Wie geht’s? 猫", "Gut 🙂", "Why?", "Because.")
    path = written(tmp_path / "a.parquet", [{"messages": messages}])
    assert list(sequences(chat.load(path, tokenizer, 1, length=128), tokenizer)) == [
        (tokenizer.apply_chat_template(messages, tokenize=False), "Gut 🙂<|im_end|>\nBecause.<|im_end|>\n")
    ]


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    """A shard of 301 sounds, and each one's wave by its transcript."""
    soundfile, waves = pytest.importorskip("soundfile"), {}
    path = tmp_path_factory.mktemp("speech") / "a.tar"
    with tarfile.open(path, "w") as tar:
        for number, samples in enumerate(np.random.default_rng(0).integers(1600, 16_000, 301)):
            text = f"{TEXTS[number % 300]} {number}".encode()
            waves[text] = np.rint(np.sin(np.arange(samples) / (2 + number)) * 9000).astype(np.int16)
            soundfile.write(flac := io.BytesIO(), waves[text], 16_000, format="FLAC")
            for suffix, data in (("flac", flac.getvalue()), ("txt", text)):
                (member := tarfile.TarInfo(f"{number}.{suffix}")).size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return path, waves


@pytest.mark.parametrize("train", [False, True])
def test_speech_gives_each_sound_once_with_little_padding(train, sounds):
    path, waves = sounds
    ds = speech.load(path, 6, train=train, tokenizer=TOKENIZER, multiple=2)
    seen, real, room, masked = [], 0, 0, 0
    for batch in itertools.chain(ds.distribute(0, 2), ds.distribute(1, 2)):
        rows, longest, _ = batch["features"].shape
        assert 2 * rows * longest <= 600
        real, room = real + batch["frames"].sum(), room + rows * longest
        for row in np.flatnonzero(batch["valid"]):
            seen.append(text := batch["text"][row])
            features, labels = batch["features"][row, : batch["frames"][row]], batch["labels"][row]
            assert [labels[labels != -100].tolist()] == own_ids(TOKENIZER, [text.decode()])
            if row == 0:
                differs = features != fl.audio.log_mel(waves[text] / np.float32(32768), rate=16_000)
                assert not features[differs].any()
                masked += differs.sum()
    assert sorted(seen) == sorted(waves)
    assert bool(masked) == train
    assert real / room > 0.95
