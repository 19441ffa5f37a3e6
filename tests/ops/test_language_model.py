"""`causal_lm` and `cu_seqlens`, by hand and on real models. And `length` and `join`, against Python's."""

import itertools

import numpy as np
import pytest

import feedline as fl
from tests.ops.mapping import mapped

SEQUENCES = [
    np.random.default_rng(n).integers(1, 50, n).astype("int32") for n in (5, 1, 9, 16, 3, 7, 1, 2, 6)
]


def packed(label=None):
    rows = [{"input_ids": ids} | ({"labels": label(ids)} if label else {}) for ids in SEQUENCES]
    return fl.from_sequence(rows, dict.fromkeys(rows[0], "int32[?]")).pack(16)


def answers_only(ids):
    return np.where(np.arange(len(ids)) < 2, -100, ids).astype("int32")


def test_labels_and_positions():
    row = {"input_ids": [7, 8, 9, 4, 5, 6, 0, 0], "input_ids_segment_ids": [1, 1, 1, 2, 3, 3, 0, 0]}
    expected = {
        "input_ids": np.array([7, 8, 9, 4, 5, 6, 0, 0]),
        "labels": np.array([-100, 8, 9, -100, -100, 6, -100, -100]),
        "position_ids": np.array([0, 1, 2, 0, 0, 1, 0, 1]),
    }
    np.testing.assert_equal(fl.text.causal_lm(row), expected)
    labels = fl.text.causal_lm(row | {"labels": [7, -100, 9, 4, 5, 30, 0, 0]})["labels"]
    assert labels.tolist() == [-100, -100, 9, -100, -100, 30, -100, -100]


@pytest.mark.parametrize("label", [None, answers_only])
def test_it_is_the_same_before_and_after_batch(label):
    before, after = (
        packed(label).map(fl.text.causal_lm).batch(3),
        packed(label).batch(3).map(fl.text.causal_lm),
    )
    assert packed(label).map(fl.text.causal_lm).spec == dict.fromkeys(before.spec, "int64[16]")
    np.testing.assert_equal(list(after), list(before))


def test_the_rest_of_a_cut_document_starts_afresh():
    documents = fl.from_sequence(
        [{"input_ids": ids} for ids in ([1, 2, 3, 4, 5, 6], [7])], {"input_ids": "int32[?]"}
    )
    batch = documents.pack(4, method="concatenate").map(fl.text.causal_lm).batch(2).first()
    assert batch["labels"].tolist() == [[-100, 2, 3, 4], [-100, 6, -100, -100]]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3], [0, 1, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["GPT2", "Llama"])
def test_a_packed_batch_has_the_loss_of_its_sequences(family):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    own = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0) if family == "GPT2" else {}
    config = getattr(transformers, f"{family}Config")(
        **sizes, **own, intermediate_size=32, initializer_range=0.5, bos_token_id=0, eos_token_id=0
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).train()

    def loss(**arrays):
        return model(
            **{key: torch.tensor(x).long() for key, x in arrays.items()}, use_cache=False
        ).loss.item()

    for label in (np.copy, answers_only):
        counts = [(label(ids)[1:] != -100).sum() for ids in SEQUENCES]
        alone = [loss(input_ids=ids[None], labels=label(ids)[None]) for ids in SEQUENCES]
        expected = np.average(np.nan_to_num(alone), weights=counts)
        batch = packed(None if label is np.copy else label).map(fl.text.causal_lm).batch(9).first()
        assert loss(**batch) == pytest.approx(expected, rel=1e-5)
        assert loss(input_ids=batch["input_ids"], labels=batch["labels"]) != pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("label", "problem"),
    [
        (lambda ids: ids[1:], "more of one than of the other"),
        (lambda ids: np.roll(ids, -1), "the next id"),
        (lambda ids: np.roll(ids, 1), "the one before"),
    ],
)
def test_labels_that_are_out_of_step_are_refused(label, problem):
    with pytest.raises(fl.DataError, match=f"out of step with the ids: .*{problem}"):
        list(packed(label).map(fl.text.causal_lm))


def test_other_rows_are_refused():
    rows = fl.from_sequence([], {"input_ids": "int32[?]", "labels": "int32[?]"})
    with pytest.raises(fl.ArgumentError, match=r"a dict of 'input_ids' and 'labels'(.|\n)*ds.pack"):
        rows.map(fl.text.causal_lm)
    with pytest.raises(fl.ShapeError, match="needs 'labels' in step with 'input_ids'"):
        rows.pack({"input_ids": 8, "labels": 9}).map(fl.text.causal_lm)


def test_cu_seqlens_runs_through_a_batch():
    assert fl.text.cu_seqlens([[0, 1, 2, 0], [1, 0, 0, 1]]).tolist() == [0, 3, 4, 5, 6, 8]
    rows = [np.array(each, int) for each in ([0, 1, 0], [], [0], [0, 1, 2, 3]) * 9]
    results = mapped(fl.text.cu_seqlens, "int64[?]", rows)
    assert [each.tolist() for each in results] == [[0, 2, 3], [0], [0, 1], [0, 4]] * 9
    for batch in (
        packed().batch(3).map(lambda x: (x, fl.text.cu_seqlens(fl.text.causal_lm(x)["position_ids"])))
    ):
        runs = [len([*run]) for row in batch[0]["input_ids_segment_ids"] for _, run in itertools.groupby(row)]
        np.testing.assert_array_equal(batch[1], np.cumsum([0, *runs], dtype="int32"), strict=True)


WORDS = [["naïve", "", "猫"], [], ["a\0"], ["", ""]] * 9


@pytest.mark.parametrize(("unit", "form"), [("bytes", str.encode), ("characters", str)])
def test_length(unit, form):
    results = mapped(lambda x: fl.text.length(x, unit), "bytes[?]", WORDS)
    assert [each.tolist() for each in results] == [[len(form(word)) for word in row] for row in WORDS]
    assert fl.text.length("猫", unit) == len(form("猫"))


@pytest.mark.parametrize("separator", ["", " — "])
def test_join(separator):
    results = mapped(lambda x: fl.text.join(x, separator), "bytes[?]", WORDS)
    assert [each.item().decode() for each in results] == [separator.join(row) for row in WORDS]
    results = mapped(lambda x: fl.text.join(["Q:", x, b"?"], separator), "bytes[?]", WORDS)
    expected = [[separator.join(["Q:", word, "?"]).encode() for word in row] for row in WORDS]
    assert [each.tolist() for each in results] == expected


def test_join_broadcasts_every_member():
    assert fl.text.join([["a"], [["x", "y"]], "z"]).tolist() == [[b"axz", b"ayz"]]


def test_join_takes_only_strings():
    with pytest.raises(fl.ShapeError, match=r"join takes strings, not int64\[\]"):
        fl.text.join(["a", 1])
    with pytest.raises(fl.ShapeError, match="Pass a list"):
        fl.text.join("a")
