"""Hugging Face's `tokenizers`, called directly."""

import numpy as np


def fastest_call(tokenizer):
    """From a list of texts to the ids of each, on all cores."""
    if hasattr(tokenizer, "compile"):  # From release 1.
        compiled = tokenizer.compile()
        return lambda texts: [np.from_dlpack(each.ids_dlpack) for each in compiled.encode_batch(texts)]
    return lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts)]
