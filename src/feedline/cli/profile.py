"""`feedline profile`: where a pipeline's time goes, once it is under way."""

import functools
import operator
import time
from typing import Annotated

import typer

import feedline as fl
from feedline.cli import terminal
from feedline.cli.target import Target, load
from feedline.cli.terminal import FAINT, GOOD, NAME, SPEC, say
from feedline.core import tree
from feedline.core.text import counted

_WARM_UP = 0.3  # Seconds after the first element, in which the threads start and their tasks find a size.
_BAR = 20  # Characters.


def profile(
    target: Target,
    seconds: Annotated[
        float, typer.Option(min=0.05, max=86_400, metavar="S", help="How long to measure.")
    ] = 3.0,
    step: Annotated[
        float,
        typer.Option(
            min=0,
            max=60_000,
            metavar="MS",
            help="Wait this long after each element, as a training step would.",
        ),
    ] = 0.0,
) -> None:
    """Show where a pipeline's time goes, and what would help."""
    ds = load(target)
    with terminal.progress("Measuring"):
        consumer = _Consumer(ds, step / 1000)
        try:
            start = time.perf_counter()
            first = consumer.take()
            start_up = time.perf_counter() - start
            consumer.measure(_WARM_UP)
            cpu = time.process_time()
            stats = consumer.measure(seconds)
            cpu = time.process_time() - cpu
        finally:
            consumer.iterator.close()

    leaves = zip(tree.leaves(first), tree.leaves(ds.spec), strict=True)
    size = next((len(leaf) for leaf, spec in leaves if ds.stage.batches and spec.rank), None)
    rate = (
        f"{stats.rate:,.1f} batches a second, or about {stats.rate * size:,.0f} examples"
        if size
        else f"{stats.rate:,.1f} elements a second"
    )
    say((rate, GOOD))
    say(
        f"Measured for {stats.seconds:.1f} s on {counted(stats.threads, 'thread')}. "
        f"This process kept {cpu / stats.seconds:.1f} cores busy."
    )
    say((f"Left out: {start_up:.1f} s of start-up, until the first element.", FAINT))
    say()
    terminal.table(
        [
            [
                f"{each.share:.1%}",
                ("█" * round(each.share * _BAR), SPEC),
                (each.label, NAME),
                (each.origin.place if each.origin else "", FAINT),
            ]
            for each in stats.stages
        ],
        right=[0],
    )
    say()
    if step:
        say(stats.verdict)
    else:
        say(
            (
                "That is its top speed. To see whether a training loop would wait for it, add --step MS.",
                FAINT,
            )
        )
    if stats.skipped:
        say(f"Records skipped: {stats.skipped:,}.")
    terminal.labelled("advice", GOOD, stats.advice)


class _Consumer:
    """Takes elements as a training loop does, epoch after epoch."""

    def __init__(self, ds: fl.Dataset, step: float) -> None:
        self.ds, self.step = ds, step
        self.iterator = ds.iterator()
        self.ended: list[fl.Stats] = []

    def take(self) -> object:
        for element in self.iterator:
            return element
        if not (stats := self.iterator.stats()).elements:
            raise fl.DataError("the dataset has no elements left to measure.", origin=self.ds.stage.origin)
        self.ended = [functools.reduce(operator.add, self.ended, stats)]
        self.iterator = self.ds.iterator(self.iterator.epoch + 1)
        return self.take()

    def measure(self, seconds: float) -> fl.Stats:
        before, deadline = self._so_far(), time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            self.take()
            if self.step:
                time.sleep(self.step)
        return self._so_far() - before

    def _so_far(self) -> fl.Stats:
        return functools.reduce(operator.add, self.ended, self.iterator.stats())
