"""Fine-tuning on chats, with the tokenizer's template, and loss on the assistant's turns alone."""

import os
import re
from typing import Any

import numpy as np

import feedline as fl

IGNORED = -100


def load(
    files: Any,
    tokenizer: Any,
    batch_size: int,
    *,
    length: int = 2048,
    overflow: str = "error",
    messages: str = "messages",
    cache: str | os.PathLike[str] | None = None,
    epochs: int | None = 1,
    seed: int = 0,
) -> "fl.Dataset":
    """Batches of int64 `input_ids`, `labels` and `position_ids`, with several whole chats in each row.

    Call the model as `model(**batch, use_cache=False)`, or it attends across chats. The chats are tokenised
    once, before the first batch.

    Args:
        files: What `fl.read` takes.
        tokenizer: A fast one from `transformers`, with a chat template.
        batch_size: Rows in each batch. A short last batch is dropped.
        length: Tokens in each row.
        overflow: A chat that is longer is an `"error"`, or is `"cut"`, and left out if no answer remains.
        messages: The feature that holds a chat: a list of dicts, each with a `role` and its `content`.
            An answer whose `weight` is 0 has no loss.
        cache: A folder to keep the tokens in, which ranks fill together. By default each has them in memory.
        epochs: Passes in one iteration, or None for no end. Each iteration shuffles anew.
        seed: Of the shuffle.
    """
    encode([{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}], tokenizer)  # Fail now.
    ds = fl.read(files, [messages]).map_python(
        lambda row: encode(as_dicts(row[messages]), tokenizer),
        {"input_ids": "int32[?]", "labels": "int32[?]"},
    )
    ds = ds.cache(cache)
    if overflow == "cut":  # The loss of a batch with no labels is NaN.
        ds = ds.filter(lambda row: (row["labels"][1:length] != IGNORED).any())
    rows = ds.shuffle(seed=seed).repeat(epochs).pack(length, overflow=overflow)
    return rows.map(fl.text.causal_lm).batch(batch_size, drop_remainder=True)


def as_dicts(messages: dict[str, Any]) -> list[dict[str, Any]]:
    """A dict of lists, which is how a pipeline holds messages, as a template takes them."""
    if not isinstance(messages, dict) or not {"role", "content"} <= messages.keys():
        found = list(messages) if isinstance(messages, dict) else "no keys"
        raise ValueError(f"a message needs a 'role' and its 'content', but these have {found}")
    chat: list[dict[str, Any]] = [{} for _ in messages["role"]]
    for key, values in messages.items():
        if isinstance(values, dict):
            raise ValueError(f"the messages have dicts in {key!r}: copy this recipe, and convert those too")
        for message, value in zip(chat, values, strict=True):
            found = [
                each.decode() if isinstance(each, bytes) else each for each in np.array(value, object).flat
            ]
            if found:  # A value that is missing is an empty list.
                message[key] = found if len(found) > 1 else found[0]
    return chat


def encode(chat: list[dict[str, Any]], tokenizer: Any) -> dict[str, np.ndarray]:
    """A chat's `input_ids`, and `labels` that are -100 but for the assistant's answers and their endings."""
    answers = [turn for turn, message in enumerate(chat) if turn and message["role"] == "assistant"]
    learnt = [turn for turn in answers if chat[turn].get("weight", 1)]
    if not learnt:
        raise ValueError("the chat has no answer with the role 'assistant', so there is nothing to learn")
    if re.search(r"{%-?\s*generation\s*-?%}", tokenizer.get_chat_template()):  # It marks them itself.
        if learnt != answers:
            raise ValueError("an answer has a weight of 0, but the template's {% generation %} marks it")
        tokens = tokenizer.apply_chat_template(chat, return_dict=True, return_assistant_tokens_mask=True)
        is_answer = np.array(tokens["assistant_masks"], bool)
    else:
        text = tokenizer.apply_chat_template(chat, tokenize=False)
        tokens = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        starts, ends = np.array(tokens["offset_mapping"]).T
        is_answer = np.zeros(len(starts), bool)
        for turn in learnt:
            before = tokenizer.apply_chat_template(chat[:turn], tokenize=False, add_generation_prompt=True)
            after = tokenizer.apply_chat_template(chat[: turn + 1], tokenize=False)
            if not (text.startswith(after) and after.startswith(before)):
                raise ValueError("the template rewrites earlier turns: put {% generation %} around answers")
            is_answer |= (ends > len(before)) & (starts < len(after))
    ids = np.array(tokens["input_ids"], np.int32)
    return {"input_ids": ids, "labels": np.where(is_answer, ids, IGNORED)}
