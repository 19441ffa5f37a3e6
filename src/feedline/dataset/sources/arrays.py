"""The sources whose files are plain arrays: NumPy's, records of a fixed size, and tokens."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.core import arguments
from feedline.core.errors import ArgumentError, public
from feedline.core.spec import as_dtype
from feedline.dataset.dataset import Dataset
from feedline.dataset.sources.reading import Features, Options, dataset_of, opens
from feedline.formats.arrays.fixed import Binary, record_type
from feedline.formats.arrays.npy import Npy
from feedline.formats.arrays.tokens import Documents, Windows


@opens(*Npy.suffixes)
@public
def read_npy(
    files: Any, features: Features = None, *, on_error: str = "raise", storage_options: Options = None
) -> Dataset:
    """Each row of the arrays in `.npy` files. Named fields, or the arrays of an `.npz`, make a dict.

    Nothing is unpickled. The arguments are those of `fl.read`.
    """
    return dataset_of("read_npy", files, Npy(), features, on_error, storage_options)


@public
def read_binary(
    files: Any, spec: Any, *, header: int = 0, on_error: str = "raise", storage_options: Options = None
) -> Dataset:
    """Records of a fixed size that lie back to back, as in CIFAR-10's `.bin` files.

    Args:
        files: As for `fl.read`, like `on_error` and `storage_options`.
        spec: That of a record, or a dict of specs in the order of their bytes, such as
            `{"label": "uint8[]", "image": "uint8[3, 32, 32]"}`. A NumPy dtype can tell byte order and gaps.
        header: How many bytes come before each file's first record.
    """
    format = Binary(record_type(spec), arguments.integer("header", header))
    return dataset_of("read_binary", files, format, None, on_error, storage_options)


@opens(*Documents.suffixes)
@public
def read_tokens(
    files: Any,
    dtype: Any = None,
    *,
    length: int | None = None,
    stride: int | None = None,
    on_error: str = "raise",
    storage_options: Options = None,
) -> Dataset:
    """Each document of Megatron's `.bin` and `.idx` or, with `length`, windows of any flat file of tokens.

    Args:
        files: As for `fl.read`, like `on_error` and `storage_options`. Megatron's prefix will do.
        dtype: That of the stored tokens. It is needed unless an `.idx`, or a header of NumPy's or llm.c's,
            tells it.
        length: The tokens in a window. Those at the end of a file that fill none are left out.
        stride: From the start of one window to the next: `length` by default. With 1, `shuffle()` draws
            windows from anywhere.
    """
    if dtype is not None and (dtype := _token_type(dtype)).kind not in "iu":
        raise ArgumentError(f"dtype must be an integer type, such as 'uint16', not {dtype}.")
    if length is None and stride is not None:
        raise ArgumentError("stride is for windows, which need a length.", "Pass length= too.")
    format: Documents | Windows = Documents(dtype)
    if length is not None:
        length = arguments.integer("length", length, 1)
        format = Windows(dtype, length, length if stride is None else arguments.integer("stride", stride, 1))
    return dataset_of("read_tokens", _token_files(files), format, None, on_error, storage_options)


def _token_type(dtype: Any) -> np.dtype:
    native = as_dtype(dtype)
    return np.dtype(dtype) if native.kind in "iu" else native  # It may tell the byte order.


def _token_files(files: Any) -> Any:
    """Megatron names a pair of files by what they share."""
    if isinstance(files, str | os.PathLike):
        name = os.fsdecode(files)
        is_prefix = not os.path.exists(name) and os.path.isfile(os.path.expanduser(f"{name}.idx"))
        return f"{name.removesuffix('.idx')}.bin" if is_prefix or name.endswith(".idx") else files
    if isinstance(files, Iterable) and not isinstance(files, bytes | set | frozenset):
        given = list(files)
        pairs = {os.fspath(each) for each in given if isinstance(each, str | os.PathLike)}
        named = [(each, _token_files(each)) for each in given]
        return [name for each, name in named if name is each or name not in pairs]
    return files
