"""`hash_bucket`: strings and ids to numbers, with no vocabulary."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.column import Column
from feedline.core.errors import ArgumentError
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.spec import Spec
from feedline.graph.node import Node
from feedline.graph.op import Op
from feedline.graph.trace import apply, traced
from feedline.ops.text.farmhash import fingerprint
from feedline.ops.text.keys import Strings, as_keys, flat, own_values

_DIGITS = 20  # The longest decimal text of a 64-bit integer.


@traced
def hash_bucket(x: Any, buckets: int) -> Any:
    """Hash each byte string or integer of `x` to an `int64` from 0 to `buckets - 1`.

    The result equals TensorFlow's `tf.strings.to_hash_bucket_fast`, and is the same in every process and
    release. An integer is hashed as its decimal text, as Keras's `Hashing` layer does.
    """
    buckets = arguments.integer("buckets", buckets, 1)
    if buckets >= 2**63:
        raise ArgumentError(f"buckets must fit in an int64, but is {buckets}.")
    return apply(HashBucket(buckets), as_keys(x, "hash_bucket"))


@dataclass(frozen=True)
class HashBucket(Op):
    buckets: int
    takes = "bytes"

    def infer(self, x: Node) -> Spec:
        return Spec("int64", x.spec.shape)

    def run(self, x: Column) -> Column:
        x, keys = own_values(x)
        out = np.empty(len(keys), np.int64)
        if x.items is not None:
            _hash_strings(*Strings.of(x.items.ragged()), keys, self.buckets, out)
        else:
            numbers = flat(keys.astype(np.int64, copy=False))
            _hash_decimals(numbers, keys.dtype.kind == "i", np.empty(_DIGITS, np.uint8), self.buckets, out)
        return replace(x, values=out.reshape(x.values.shape), items=None)


@kernel
def _hash_strings(
    data: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    which: np.ndarray,
    buckets: int,
    out: np.ndarray,
) -> None:
    for index, item in enumerate(which):
        out[index] = fingerprint(address_of(data) + starts[item], lengths[item]) % np.uint64(buckets)


@kernel
def _hash_decimals(
    numbers: np.ndarray, signed: bool, text: np.ndarray, buckets: int, out: np.ndarray
) -> None:
    ten = np.uint64(10)
    for index, number in enumerate(numbers):
        negative = signed and number < 0
        rest, start = np.uint64(0) - np.uint64(number) if negative else np.uint64(number), _DIGITS
        while rest or start == _DIGITS:
            start -= 1
            text[start] = np.uint64(ord("0")) + rest % ten
            rest //= ten
        if negative:
            start -= 1
            text[start] = ord("-")
        out[index] = fingerprint(address_of(text) + start, _DIGITS - start) % np.uint64(buckets)
