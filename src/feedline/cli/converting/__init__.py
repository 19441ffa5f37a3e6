"""The sources that `feedline convert` reads. Each gives a `Source`, and holds only a batch in memory."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from feedline.cli.terminal import WrongCall
from feedline.core.column import Column
from feedline.core.text import did_you_mean, listing
from feedline.formats.tfrecord.layout import Layout

Batch = tuple[int, list[tuple[Layout, Column | None]]]  # Some rows: how many, and each feature's column.

BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Reading:
    """The options that say how to read a source."""

    drop: list[str]
    text: list[str]
    encoding: str
    delimiter: str | None
    decimal: str | None
    header: int | None

    def check_names(self, names: Collection[str]) -> None:
        """Raise unless the columns that the options name are among `names`."""
        for option, given in (("--drop", self.drop), ("--text", self.text)):
            for name in given:
                if name not in names:
                    raise WrongCall(
                        f"{option} names {name!r}, which is no column.{did_you_mean(name, names)}",
                        f"The columns are {listing(names, 40)}.",
                    )


@dataclass(frozen=True)
class Source:
    rows: int
    batches: Iterable[Batch]  # The layouts of the last one fit all.
    notes: dict[str, str] = field(default_factory=dict)  # By feature: what to know of how it was stored.
