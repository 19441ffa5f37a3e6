"""`fl.text`: strings to numbers, and packed tokens to what a language model takes."""

from feedline.ops.text.hashing import hash_bucket
from feedline.ops.text.language_model import causal_lm, cu_seqlens
from feedline.ops.text.strings import join, length
from feedline.ops.text.tokenizing import tokenize
from feedline.ops.text.vocabulary import lookup

__all__ = ["causal_lm", "cu_seqlens", "hash_bucket", "join", "length", "lookup", "tokenize"]
