"""What `iterator.stats()` says: where the time goes, and the one change most likely to help."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from feedline.core.errors import DataError
from feedline.core.origin import Origin
from feedline.runtime.options import default_threads
from feedline.runtime.run import WAITING, Run
from feedline.runtime.stage import Stage

HANDOVER = "handover"  # The meter's account for turning chunks into the caller's elements.
_NOTICEABLE = 0.1  # The share of its time that a consumer must wait for the pipeline to be what limits it.


@dataclass(frozen=True)
class StageStats:
    label: str
    origin: Origin | None
    seconds: float  # Summed over all threads.
    share: float


@dataclass(frozen=True)
class Stats(Mapping[str, Any]):
    """An iterator's measurements. It prints as a table, and reads by attribute or as a mapping.

    Attributes:
        elements: How many the caller has taken.
        seconds: The time since the first was asked for.
        rate: Elements a second.
        waiting: The share of that time which the caller spent waiting for data.
        bottleneck: `"pipeline"` if the caller waits for it, `"consumer"` if it waits for the caller.
        threads: The number of worker threads.
        stages: Each stage's `label`, `origin`, `seconds` and `share` of the work. Consecutive `map`s
            run as one program, and count under the last.
        skipped: How many records `on_error="skip"` has dropped, prefetched ones included.
        errors: The first 100 of their errors.
        advice: The one change most likely to help.
    """

    elements: int
    seconds: float
    rate: float
    waiting: float
    bottleneck: str
    threads: int
    stages: list[StageStats]
    skipped: int
    errors: list[DataError]
    advice: str

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __str__(self) -> str:
        width = max((len(stage.label) for stage in self.stages), default=0)
        who = (
            "The consumer waits for the pipeline"
            if self.bottleneck == "pipeline"
            else "The pipeline waits for the consumer"
        )
        lines = [
            f"{self.elements:,} elements in {self.seconds:.2f} s: {self.rate:,.1f} a second, on "
            f"{self.threads} threads.",
            *(
                f"{s.share:6.1%}  {s.label:{width}}  {s.origin.place if s.origin else ''}".rstrip()
                for s in self.stages
            ),
            f"{who}: {self.waiting:.0%} of the consumer's time went on waiting for data.",
            *([f"Records skipped: {self.skipped:,}."] if self.skipped else []),
            self.advice,
        ]
        return "\n".join(lines)


def summarize(last: Stage, run: Run, elements: int, seconds: float, waited: float) -> Stats:
    spent = {account: time for account, time in dict(run.meter.seconds).items() if account != WAITING}
    total = sum(spent.values()) or 1.0
    stages = {stage.account: stage for stage in last.walk() if stage.account in spent}
    rows = [StageStats(*account, spent[account], spent[account] / total) for account in stages]
    rows.append(StageStats(HANDOVER, None, spent.get(HANDOVER, 0.0), spent.get(HANDOVER, 0.0) / total))
    waiting = min(1.0, waited / seconds) if seconds else 0.0
    slowest = max(rows, key=lambda row: row.seconds)
    if waiting < _NOTICEABLE:
        advice = "Nothing here needs to change: the pipeline keeps up."
    else:
        advice = _advice(run, last, stages.get((slowest.label, slowest.origin)))  # type: ignore[arg-type]
    return Stats(
        elements=elements,
        seconds=seconds,
        rate=elements / seconds if seconds else 0.0,
        waiting=waiting,
        bottleneck="consumer" if waiting < _NOTICEABLE else "pipeline",
        threads=run.pool.size,
        stages=rows,
        skipped=run.meter.skipped_count,
        errors=list(run.meter.skipped),
        advice=advice,
    )


def _advice(run: Run, last: Stage, slowest: Stage | None) -> str:
    if not run.options.optimize:
        return "Remove with_options(optimize=False), which turns fusion off."
    if run.options.prefetch == 0:
        return "Remove prefetch(0), so that threads work ahead of the consumer."
    if not last.live and run.pool.size < default_threads():
        return (
            f"Remove the limit on threads: {default_threads()} cores are available, and {run.pool.size} used."
        )
    if slowest is None:
        return "Most time goes on making Python objects: batch the elements, and decode byte strings in map."
    return f"Most time goes on {slowest.label} ({slowest.origin.place}). {slowest.remedy()}"
