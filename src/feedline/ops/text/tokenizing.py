"""`tokenize`: text to a tokenizer's ids."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column, RaggedColumn
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.trace import apply, current, traced
from feedline.ops.text.hugging_face import Tokenizer
from feedline.ops.text.keys import own_values
from feedline.ops.text.strings import as_text, decoded, row_of


@traced
def tokenize(text: Any, tokenizer: Any, *, eos: int | None = None, max_length: int | None = None) -> Any:
    """The ids that `tokenizer` gives `text`, with its special tokens and never with padding.

    Args:
        text: UTF-8 bytes. Other bytes are a `DataError`.
        tokenizer: One from `tokenizers`, or a fast one from `transformers`. It is copied as it is now.
        eos: An id to put after each text.
        max_length: The most ids that a text gives, counting special tokens and `eos`, which are kept.
            Without it, a text is cut only where `tokenizer.encode(text)` would cut it.

    Returns:
        `int32[?]`. Several strings give an `fl.Ragged`, with a row for each.
    """
    text = as_text(text, "tokenize")
    if eos is not None and (eos := arguments.integer("eos", eos)) >= 2**31:
        raise ArgumentError(f"eos must fit in an int32, but is {eos}.")
    longest = None
    if max_length is not None:
        added = int(Tokenizer.of(tokenizer, None).encode([""], eos).sizes[0])
        if (max_length := arguments.integer("max_length", max_length, 1)) <= added:
            raise ArgumentError(f"max_length={max_length} leaves no room beside {added} special tokens.")
        longest = max_length - (eos is not None)
    copy = Tokenizer.of(tokenizer, longest)
    # A saved state knows a call by its arguments, and this one only by its type.
    current().calls.append(f"{hashlib.sha256(copy.json.encode()).hexdigest()},{copy.splits_special_tokens}")
    return apply(Tokenize(copy, eos), text)


@dataclass(frozen=True)
class Tokenize(Op):
    tokenizer: Tokenizer
    eos: int | None
    takes = "bytes"

    def infer(self, text: Node) -> Spec:
        ids = Spec("int32", [Dim()])
        return ids.nested_in(1).with_outer(text.spec.shape) if text.spec.rank else ids

    def run(self, text: Column) -> Column:
        text, strings = own_values(text)
        ids = self._encoded(text)
        if not text.shapes.shape[1]:
            return ids
        return replace(text, values=np.arange(len(strings)).reshape(text.values.shape), items=ids)

    def _encoded(self, text: Column) -> RaggedColumn:
        texts = decoded(text)
        try:
            return self.tokenizer.encode(texts, self.eos)
        except Exception:  # Such as for a word that it lacks. It does not say in which text.
            for number, each in enumerate(texts):
                try:
                    self.tokenizer.encode([each], None)
                except MemoryError:
                    raise
                except Exception as error:
                    raise DataError(
                        f"the tokenizer refused the text: {error}", row=row_of(text, number)
                    ) from None
            raise
