"""A pipeline's plan, as text."""

from collections.abc import Iterator

from feedline.core.text import counted
from feedline.runtime.options import Options, default_threads
from feedline.runtime.stage import Stage


def explain(last: Stage, options: Options) -> str:
    rows = list(_rows(last, "", options.optimize, continued=False))
    width = min(44, max(len(label) for label, _ in rows))
    lines = [f"{label:{width}}  {text}".rstrip() for label, text in rows]
    return "\n".join([*lines, "", _running(last, options), _resuming(last)])


def _rows(stage: Stage, indent: str, optimize: bool, continued: bool) -> Iterator[tuple[str, str]]:
    """A row for each stage and each note. The inputs of a stage that has several are set off by a bar."""
    for each in stage.inputs:
        is_fused = getattr(stage, "base", each) is not each
        yield from _rows(each, indent + "| " * (len(stage.inputs) > 1), optimize, is_fused)
    yield indent + stage.label, str(stage.spec)
    for note in [] if continued else stage.notes(optimize):
        yield indent, f"- {note}"


def _running(last: Stage, options: Options) -> str:
    if last.live or options.prefetch == 0:
        return "Runs on the caller's thread, with nothing read ahead."
    threads = counted(options.threads or default_threads(), "thread")
    return f"Runs on {threads}, with up to {options.memory / 2**20:,.0f} MB of results ready."


def _resuming(last: Stage) -> str:
    if last.live:
        return "Cannot resume: a queue's order is the order of arrival."
    if last.blocker:
        return (
            f"Resumes by replaying the epoch: random access ends at {last.blocker.label} "
            f"({last.blocker.origin.place})."
        )
    if last.streams and not last.seeks_cheaply:
        return (
            "Resumes by replaying the epoch: it streams, as random access would first need a local copy "
            "or a full cache."
        )
    return "Resumes in constant time: it has random access."
