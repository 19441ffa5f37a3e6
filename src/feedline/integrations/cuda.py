"""Copying elements to a CUDA device beside the training step."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import torch

from feedline.core.tree import Tree

Move: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

AHEAD = 2  # One element being pinned, and one being copied.


class Uploader:
    """Pins and copies on a thread and a stream of its own. `convert` calls `move` on an element's tensors."""

    def __init__(self, device: torch.device, convert: Callable[[Tree, Move], Tree]) -> None:
        # With its index: the current device differs between threads.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream, self._convert = torch.device("cuda", index), _stream_of(index), convert
        self._thread = ThreadPoolExecutor(1, "feedline-upload")

    def send(self, element: Tree) -> Callable[[], Tree]:
        upload = self._thread.submit(self._upload, element)
        return lambda: self._collect(*upload.result())

    def _upload(self, element: Tree) -> tuple[Tree, list[torch.Tensor], Any]:
        tensors = []

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            # torch's allocator reuses pinned memory only after the copies that read it have ended.
            tensors.append(tensor.pin_memory().to(self._device, non_blocking=True))
            return tensors[-1]

        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            return self._convert(element, copy), tensors, self._stream.record_event()

    def _collect(self, element: Tree, tensors: list[torch.Tensor], copied: Any) -> Tree:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)
        for tensor in tensors:  # Or their memory could go to the next copy while the step still reads it.
            tensor.record_stream(stream)
        return element


@functools.cache
def _stream_of(index: int) -> Any:
    """One for the process's life: torch's allocator reuses a block only on the stream that first had it."""
    return torch.cuda.Stream(index)
