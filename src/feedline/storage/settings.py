"""How the files of one source are to be read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

NO_LIMIT = 1 << 62


@dataclass(frozen=True)
class Settings:
    compressions: tuple[str, ...] = ()  # Those that are undone. A file in any other is taken as it is.
    is_plain: Callable[[bytes], bool] | None = None  # Tells first bytes that only look compressed.
    compression: str | None = "auto"  # Any other value insists.
    max_decompressed_bytes: int = NO_LIMIT
    local_copy: bool = False  # Whether remote files are copied even to be read in order.
    storage_options: dict[str, Any] = field(default_factory=dict, repr=False)  # For fsspec.
