"""What `iterator.stats()` says: where the time goes, and the one change most likely to help."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from feedline.core.errors import DataError
from feedline.core.origin import Origin
from feedline.core.text import counted
from feedline.runtime.options import Options, default_threads
from feedline.runtime.run import Run
from feedline.runtime.stage import Stage

HANDOVER = "handover"  # The meter's account for turning chunks into the caller's elements.
_NOTICEABLE = 0.1  # The share of its time that a consumer must wait for the pipeline to be what limits it.
_MANY_ELEMENTS = 50_000  # A second. At this rate, handing each one to Python is much of the work.


@dataclass(frozen=True)
class StageStats:
    label: str
    origin: Origin | None
    seconds: float  # Summed over all threads.
    share: float


@dataclass(frozen=True)
class Stats(Mapping[str, Any]):
    """An iterator's measurements. It prints as a table, and reads by attribute or as a mapping.

    Measurements of one pipeline add and subtract, so `it.stats() - earlier` leaves the start-up out.

    Attributes:
        elements: How many the caller has taken.
        seconds: The time since the first was asked for.
        rate: Elements a second.
        waiting: The share of that time which the caller spent waiting for data.
        bottleneck: `"pipeline"` if the caller waits for it, `"consumer"` if it waits for the caller.
        threads: The number of worker threads.
        stages: Each stage's `label`, `origin`, `seconds` and `share` of the work. Consecutive `map`s
            run as one program, and count under the last.
        skipped: How many records `on_error="skip"` has dropped or `"replace"` has replaced, prefetched
            ones included.
        replaced: How many of them were replaced.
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
    replaced: int
    errors: list[DataError]
    advice: str
    _pipeline: "_Pipeline" = field(repr=False, compare=False)

    @property
    def verdict(self) -> str:
        """Who waits for whom, as a sentence."""
        who = (
            "consumer waits for the pipeline"
            if self.bottleneck == "pipeline"
            else "pipeline waits for the consumer"
        )
        return f"The {who}: {self.waiting:.0%} of the consumer's time went on waiting for data."

    def __add__(self, other: "Stats") -> "Stats":
        return self._pipeline.stats(self._counts + other._counts, (other.errors + self.errors)[:100])

    def __sub__(self, other: "Stats") -> "Stats":
        return self._pipeline.stats(self._counts - other._counts, self.errors[len(other.errors) :])

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in fields(self) if each.repr)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        width = max((len(stage.label) for stage in self.stages), default=0)
        lines = [
            f"{counted(self.elements, 'element')} in {self.seconds:.2f} s: {self.rate:,.1f} a second, on "
            f"{counted(self.threads, 'thread')}.",
            *(
                f"{s.share:6.1%}  {s.label:{width}}  {s.origin.place if s.origin else ''}".rstrip()
                for s in self.stages
            ),
            self.verdict,
            *(
                [f"Records {'replaced' if self.replaced else 'skipped'}: {self.skipped:,}."]
                if self.skipped
                else []
            ),
            self.advice,
        ]
        return "\n".join(lines)

    @property
    def _counts(self) -> Counter[Any]:
        spent = {(stage.label, stage.origin): stage.seconds for stage in self.stages}
        return _counts(
            spent, self.elements, self.seconds, self.waiting * self.seconds, self.skipped, self.replaced
        )


def _counts(spent: dict[Any, Any], *totals: float) -> Counter[Any]:
    """All that adds up: each account's seconds, and the rest by name."""
    return Counter(
        spent | dict(zip(("elements", "seconds", "waited", "skipped", "replaced"), totals, strict=True))
    )


def summarize(last: Stage, run: Run, elements: int, seconds: float, waited: float) -> Stats:
    spent = run.meter.seconds
    pipeline = _Pipeline(
        {stage.account: stage.remedy() for stage in last.walk() if stage.account in spent},
        run.pool.size,
        _setting_to_change(run.options, last, run.pool.size),
        last.batches,
    )
    counts = _counts(spent, elements, seconds, waited, run.meter.skipped_count, run.meter.replaced_count)
    counts[HANDOVER, None] = counts[HANDOVER]
    return pipeline.stats(counts, list(run.meter.skipped))


@dataclass(frozen=True)
class _Pipeline:
    """What it takes to make sense of the counts."""

    remedies: dict[tuple[str, Origin], str]  # By account, in the pipeline's order.
    threads: int
    setting: str | None
    batches: bool

    def stats(self, counts: Counter[Any], errors: list[DataError]) -> Stats:
        accounts = [*self.remedies, (HANDOVER, None)]
        total = sum(counts[account] for account in accounts) or 1.0
        stages = [StageStats(*account, counts[account], counts[account] / total) for account in accounts]
        seconds = counts["seconds"]
        rate, waiting = (counts[name] / seconds if seconds else 0.0 for name in ("elements", "waited"))
        return Stats(
            elements=counts["elements"],
            seconds=seconds,
            rate=rate,
            waiting=min(1.0, waiting),
            bottleneck="consumer" if waiting < _NOTICEABLE else "pipeline",
            threads=self.threads,
            stages=stages,
            skipped=counts["skipped"],
            replaced=counts["replaced"],
            errors=errors,
            advice=self._advice(max(stages, key=lambda stage: stage.seconds), rate, waiting),
            _pipeline=self,
        )

    def _advice(self, slowest: StageStats, rate: float, waiting: float) -> str:
        if rate > _MANY_ELEMENTS and not self.batches:  # Much of that cost is the consumer's, in no account.
            return "Add batch(n): at this rate, handing over one element at a time is much of the work."
        if waiting < _NOTICEABLE:
            return "Nothing here needs to change: the pipeline keeps up."
        if self.setting:
            return self.setting
        if slowest.origin is None:
            return (
                "Most time goes on making Python objects: batch the elements, and decode byte strings in map."
            )
        remedy = self.remedies[slowest.label, slowest.origin]
        return f"{slowest.label} ({slowest.origin.place}) takes {slowest.share:.0%} of the time. {remedy}"


def _setting_to_change(options: Options, last: Stage, threads: int) -> str | None:
    if not options.optimize:
        return "Remove with_options(optimize=False), which turns fusion off."
    if options.prefetch == 0:
        return "Remove prefetch(0), so that threads work ahead of the consumer."
    if not last.live and threads < (cores := default_threads()):
        return f"Remove the limit on threads: {cores} cores are available, and {threads} used."
    return None
