"""Hugging Face's tokenizers, of all the kinds and releases, as one value that can be hashed and pickled."""

import array
import functools
import importlib
import os
import reprlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from json import loads
from typing import Any, TypeAlias

import numpy as np

from feedline.core import buffers, host
from feedline.core.column import RaggedColumn
from feedline.core.errors import ArgumentError

_BatchCall: TypeAlias = Callable[[list[str]], list[Any]]

_SAMPLE = "Two words, and 3 more.\n"
_IN_PYTHON = "Or call it in plain Python: ds.map_python(fn)"

_calls: "weakref.WeakKeyDictionary[Tokenizer, _BatchCall]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_calls.clear)  # A thread that is gone may have held their locks.


@dataclass(frozen=True)
class Tokenizer:
    """A copy that never pads, and that later changes to the user's own do not reach."""

    json: str
    splits_special_tokens: bool

    @classmethod
    def of(cls, given: Any, longest: int | None) -> "Tokenizer":
        """`longest` replaces any length at which `given` cuts a text."""
        if backend := getattr(given, "backend_tokenizer", None):
            expected = given(_SAMPLE)["input_ids"]  # A call also undoes what earlier ones set on the backend.
            if cls._of(backend, None, None).encode([_SAMPLE], None).values.tolist() != expected:
                raise ArgumentError(
                    f"{type(given).__name__} does more to a text than its backend does, which tokenize runs.",
                    f"If the backend's ids will do, pass tokenizer.backend_tokenizer.\n{_IN_PYTHON}",
                )
            return cls._of(backend, longest, given.truncation_side)
        return cls._of(given, longest, None)

    @classmethod
    def _of(cls, given: Any, longest: int | None, side: str | None) -> "Tokenizer":
        if not type(given).__module__.startswith("tokenizers"):
            raise ArgumentError(
                f"tokenize takes a tokenizer of `tokenizers`, or a fast one of `transformers`, not "
                f"{reprlib.repr(given)}.",
                f"Load one: tokenizers.Tokenizer.from_file('tokenizer.json')\n{_IN_PYTHON}",
            )
        try:  # A compiled tokenizer gives its text only to be pickled.
            json = given.to_str() if hasattr(given, "to_str") else given.__reduce__()[1][0].decode()
        except Exception as error:
            raise ArgumentError(f"the tokenizer cannot be copied: {error}.", _IN_PYTHON) from None
        return _settled(json, getattr(given, "encode_special_tokens", False), longest, side)

    def encode(self, texts: list[str], eos: int | None) -> RaggedColumn:
        """The `int32` ids of each text, followed by `eos`."""
        encodings = (_calls.get(self) or _calls.setdefault(self, _batch_call(self)))(texts)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings)) + (eos is not None)
        if encodings and hasattr(encodings[0], "ids_dlpack"):
            pieces: list[Any] = [np.array([] if eos is None else [eos], np.int64)] * (2 * len(encodings))
            pieces[::2] = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            ids = buffers.empty(lengths.sum(), np.int32)
            ids[:] = np.frombuffer(b"".join(pieces), np.int64)  # NumPy would give up the GIL for each.
            return RaggedColumn.of(ids, lengths)
        listed, end = array.array("i"), [] if eos is None else [eos]
        for encoding in encodings:
            listed.fromlist(encoding.ids)
            listed.fromlist(end)
        return RaggedColumn.of(np.frombuffer(listed, np.int32), lengths)


@functools.lru_cache(8)
def _settled(json: str, splits_special_tokens: bool, longest: int | None, side: str | None) -> Tokenizer:
    library: Any = importlib.import_module("tokenizers")
    tokenizer = library.Tokenizer.from_str(json)
    if loads(json)["model"].get("dropout"):
        raise ArgumentError(
            "the tokenizer has dropout, whose draws no seed or saved state can repeat.",
            f'Set "dropout" to null in its tokenizer.json.\n{_IN_PYTHON}',
        )
    cut = tokenizer.truncation
    if hasattr(tokenizer, "compile"):  # From release 1.
        tokenizer.padding = None
        if longest:
            side = side or (cut.direction if cut else "right")
            tokenizer.truncation = library.Truncation(longest, direction=side)
    else:
        tokenizer.no_padding()
        if longest:
            tokenizer.enable_truncation(longest, direction=side or (cut["direction"] if cut else "right"))
    return Tokenizer(tokenizer.to_str(), splits_special_tokens)


def _batch_call(copy: Tokenizer) -> _BatchCall:
    """The fastest. It runs on the library's one pool of threads, which gets just this rank's cores."""
    library: Any = importlib.import_module("tokenizers")
    tokenizer = library.Tokenizer.from_str(copy.json)
    if hasattr(tokenizer, "compile"):
        if library.get_max_threads() > host.cores():
            library.set_max_threads(host.cores())
        call = tokenizer.compile().encode_batch
        return functools.partial(call, encode_special_tokens=copy.splits_special_tokens)
    _start_the_pool(library)
    tokenizer.encode_special_tokens = copy.splits_special_tokens
    return tokenizer.encode_batch_fast


@functools.cache
def _start_the_pool(library: Any) -> None:
    """Before release 1, the pool is sized when it is first used, and a fork would wait on it for ever."""
    os.register_at_fork(after_in_child=lambda: os.environ.update(TOKENIZERS_PARALLELISM="false"))
    if "RAYON_NUM_THREADS" not in os.environ:
        os.environ["RAYON_NUM_THREADS"] = str(host.cores())
        try:
            library.Tokenizer(library.models.BPE()).encode_batch(["", ""])
        finally:
            os.environ.pop("RAYON_NUM_THREADS", None)
