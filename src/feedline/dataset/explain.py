"""A pipeline's plan, as text."""

from collections.abc import Callable, Iterable, Iterator

from feedline.core.text import counted
from feedline.dataset.stages.caching import Cache
from feedline.dataset.stages.files import Files
from feedline.dataset.stages.ordering import Repeat, Shuffle
from feedline.runtime.options import Options, default_threads
from feedline.runtime.stage import Stage


def explain(last: Stage, options: Options) -> str:
    rows = list(_rows(last, options.optimize))
    width = min(44, max(len(label) for label, _ in rows))
    lines = [f"{label:{width}}  {text}".rstrip() for label, text in rows]
    return "\n".join([*lines, "", _running(last, options), _resuming(last), *_sharing(last)])


def _rows(last: Stage, optimize: bool) -> Iterator[tuple[str, str]]:
    """A row for each stage and each note. The inputs of a stage that has several are set off by a bar."""
    found, stack = [], [(last, "", False)]
    while stack:
        found.append(stack.pop())
        stage, indent, _ = found[-1]
        for each in stage.inputs:
            is_fused = stage.absorbs(each)
            stack.append((each, indent + "| " * (len(stage.inputs) > 1 and not is_fused), is_fused))
    for stage, indent, is_fused in reversed(found):
        yield indent + stage.label, str(stage.spec)
        yield from ((indent, f"- {note}") for note in ([] if is_fused else stage.notes(optimize)))


def _running(last: Stage, options: Options) -> str:
    if last.live or options.prefetch == 0:
        return "Runs on the caller's thread, with nothing read ahead."
    threads = counted(options.threads or default_threads(), "thread")
    return f"Runs on {threads}, with up to {options.memory / 2**20:,.0f} MB of results ready."


def _resuming(last: Stage) -> str:
    if last.live:
        return "Cannot resume: a queue's order is the order of arrival."
    if not (back := _said(last.walk(), lambda stage: stage.goes_back())):
        return "Resumes in constant time, and computes nothing again."
    return f"A resume goes back over: {back}."


def _sharing(last: Stage) -> Iterator[str]:
    if not (ranks := last.distributed):
        return
    if ranks.lanes:
        repeats = [each for each in ranks.input.walk() if isinstance(each, Repeat) and each.endless]
        shared = dict(pair for each in repeats for pair in _undivided(each.input, ranks.lanes))
        if lost := _said(shared, shared.get):
            yield f"Every lane repeats: {lost}."
        else:
            yield "No rank repeats another's work: each runs its own lanes."
    elif repeated := _said(_planned(ranks.input), lambda stage: _repeats(stage, ranks.input)):
        ways_out = "To divide that too: cache(folder) before it, or distribute(lanes=n)."
        yield f"Every rank repeats: {repeated}. {ways_out}"
    else:
        yield "No rank repeats another's work: each computes only its own rows."


def _undivided(stage: Stage, lanes: int, *, by_range: bool = False) -> Iterator[tuple[Stage, str | None]]:
    """What a lane goes through, beyond its own part of that stage, to find that part."""
    if isinstance(stage, Cache):
        yield stage, stage.repeats()
    elif stage.blocker and not stage.divides:
        yield stage, "all that it reads"
    elif isinstance(stage, Files):
        if not (stage.is_cheap() or stage.files.has_table) and (by_range or len(stage.files.paths) < lanes):
            yield stage, "the reading of files that it shares with other lanes"
    elif not (stage.endless or isinstance(stage, Shuffle)):
        for each in stage.inputs:
            yield from _undivided(each, lanes, by_range=by_range or not stage.divides)


def _planned(stage: Stage) -> Iterator[Stage]:
    """The stages that run in each epoch: not those that a cache stands for."""
    cached = {each for cache in stage.walk() if isinstance(cache, Cache) for each in cache.input.walk()}
    return (each for each in stage.walk() if each not in cached)


def _repeats(stage: Stage, last: Stage) -> str | None:
    if stage is last and not last.splits:
        return "everything up to here (a map can follow distribute instead)"
    if isinstance(stage, Files) and not stage.is_cheap():
        shuffled = (
            each for shuffle in last.walk() if isinstance(shuffle, Shuffle) for each in shuffle.walk()
        )
        return None if stage in shuffled else "the reading"
    return stage.repeats()


def _said(stages: Iterable[Stage], says: Callable[[Stage], str | None]) -> str:
    remarks = (f"{stage.name} ({stage.origin.place}), {text}" for stage in stages if (text := says(stage)))
    return "; ".join(dict.fromkeys(remarks))
