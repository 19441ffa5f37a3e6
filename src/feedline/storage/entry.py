"""`Entry`: one version of one file."""

from typing import Any, NamedTuple

from feedline.storage import faults
from feedline.storage.urls import unsigned


class Entry(NamedTuple):
    """A file, as a listing describes it."""

    path: str  # For messages: it has no secret.
    size: int  # -1 where a server does not say.
    stamp: int | str | None  # Changes when the file does. None until the server has been asked.
    # A local file's ctime, which even `cp -p` cannot keep. It outdates what is cached, but as `chmod`
    # changes it too, it does not stop a run. For a remote file with no stamp, the time it was found.
    touched: int = 0
    url: str = ""  # Of a remote file, exactly as it was given.
    has_ranges: bool = True
    notes: Any = None  # What its store needs to know it again.

    @property
    def is_remote(self) -> bool:
        return bool(self.url)

    @property
    def name(self) -> str:
        """What it is cached under. Signing a URL again does not change it."""
        return unsigned(self.url) if self.url else self.path

    @property
    def version(self) -> tuple[Any, ...]:
        return self.name, self.size, self.stamp, self.touched

    def expect(self, now: "Entry | None") -> None:
        """Raise unless `now` describes the same version."""
        if now is None:
            raise faults.changed(self.path, "it no longer exists")
        self.expect_size(now.size)
        if now.stamp != self.stamp:
            raise faults.replaced(self.path)

    def expect_size(self, size: int) -> None:
        if size != self.size and min(size, self.size) >= 0:
            how = "cut" if size < self.size else "extended"
            raise faults.changed(self.path, f"it was replaced or {how}, from {self.size:,} bytes to {size:,}")

    def __repr__(self) -> str:
        return f"Entry({self.path!r}, {self.size}, {self.stamp!r})"
