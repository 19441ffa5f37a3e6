"""Turning strings and ids into numbers: by a hash, or through a vocabulary."""

from feedline.ops.text.hashing import hash_bucket
from feedline.ops.text.vocabulary import lookup

__all__ = ["hash_bucket", "lookup"]
