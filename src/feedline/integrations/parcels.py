"""Any Python object as one array of bytes, so that it can pass through a pipeline.

A parcel is the count of its pieces, their sizes, a pickle, and the memory of each tensor and array. Those are
used where they lie when it is opened. Parcels are made by this process's workers, and are never stored.
"""

import functools
import io
import pickle
import sys
from typing import Any

import cloudpickle
import numpy as np
import torch

from feedline.core import buffers
from feedline.integrations.cuda import Move

FORKS = sys.platform == "linux"  # Elsewhere, system libraries do not survive a fork.
_ALIGNMENT = 64


def wrapped(value: Any) -> np.ndarray:
    apart: list[pickle.PickleBuffer] = []
    _Pickler(stream := io.BytesIO(), 5, apart.append).dump(value)
    pieces = [stream.getbuffer(), *(each.raw() for each in apart)]
    header = np.array([len(pieces), *map(len, pieces)], np.int64)
    *starts, end = _starts(header)
    parcel = buffers.empty(end, np.uint8)
    parcel[: header.nbytes] = header.view(np.uint8)
    for start, piece in zip(starts, pieces, strict=True):
        parcel[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
    return parcel


def opened(parcel: np.ndarray, move: Move) -> Any:
    header = parcel[: 8 + 8 * int(parcel[:8].view(np.int64)[0])].view(np.int64)
    stream, *apart = (parcel[at : at + size] for at, size in zip(_starts(header), header[1:], strict=False))

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            is_tensor = found is _tensor or found is torch._tensor._rebuild_from_type_v2  # Or a subclass.
            return (lambda *parts: move(found(*parts))) if is_tensor else found

    return Unpickler(io.BytesIO(stream.data), buffers=[each.data for each in apart]).load()


def _starts(header: np.ndarray) -> list[int]:
    return (-(-np.r_[header.nbytes, header[1:]] // _ALIGNMENT) * _ALIGNMENT).cumsum().tolist()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and is_plain(value):
            flat = value.resolve_conj().resolve_neg().contiguous().view(-1).as_strided([value.numel()], [1])
            return _tensor, (flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape))
        # cloudpickle would send a copy of such a class, which the user's `isinstance` would not know.
        if (
            FORKS
            and isinstance(value, type)
            and (value.__module__ == "__main__" or "<" in value.__qualname__)
        ):
            return _inherited, (id(value), value.__qualname__)
        return super().reducer_override(value)


def is_plain(tensor: torch.Tensor) -> bool:
    is_special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor)
    return bool(tensor.is_cpu and tensor.layout == torch.strided and not is_special)


def _tensor(data: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).view(shape) if data.size else torch.empty(shape, dtype=dtype)


@functools.cache
def _inherited(address: int, name: str) -> type:
    """A class has the same address in a fork as in its parent."""
    classes: list[Any] = [object]
    for each in classes:
        if id(each) == address and each.__qualname__ == name:
            return each
        children: list[type] = type.__subclasses__(each)
        classes += (child for child in children if child.__base__ is each)
    raise pickle.UnpicklingError(f"the class {name} was made in a worker: define it outside the dataset.")
