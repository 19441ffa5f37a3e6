"""Draw docs/performance.svg from the saved results: `python -m benchmarks.chart`."""

from statistics import median

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.workload import EXAMPLES, ROOT

OURS, PEERS, INK = "#0b7a75", "#b4b9bf", "#24292f"
PANELS = {
    "Core workloads": ["cifar", "tabular", "tabular-scalars", "tokens", "photos", "photos-antialias"],
    "Example pipelines": EXAMPLES,
}


def short(rate):
    return (
        f"{rate / 1e6:.3g}M" if rate >= 999_500 else f"{rate / 1e3:.3g}k" if rate >= 999.5 else f"{rate:.3g}"
    )


def draw_panel(axes, title, results):
    for row, result in enumerate(results.values()):
        peer, ratio = result["fastest_peer"], result["ratio"]
        ours, theirs = (short(median(result["systems"][each]["rates"])) for each in ("feedline", peer))
        bars = axes.barh([row - 0.2, row + 0.2], [ratio, 1], 0.38, color=[OURS, PEERS])
        labels = axes.bar_label(bars, [f"{ratio:.1f}×  feedline, {ours}/s", f"{peer}, {theirs}/s"], padding=4)
        labels[0].set(weight="bold", color=OURS)
    axes.set_yticks(range(len(results)), list(results), fontsize=10)
    axes.set_title(title, loc="left", weight="bold", fontsize=11)
    axes.set(xticks=[], ylim=(len(results) - 0.5, -0.5))
    axes.set_xlim(0, 1.7 * max(1.5, *(result["ratio"] for result in results.values())))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(results, path):
    panels = {
        title: chosen
        for title, names in PANELS.items()
        if (chosen := {name: results[name] for name in names if results.get(name, {}).get("ratio")})
    }
    if not panels:
        raise SystemExit("No saved result has a ratio. Run `python -m benchmarks` first.")
    cores = sorted({result["cores"] for chosen in panels.values() for result in chosen.values()})
    # With a fixed salt and no date, the same results give the same file.
    with mpl.rc_context({"svg.hashsalt": "feedline", "font.size": 8, "text.color": INK}):
        figure = Figure((11, 4.8), layout="constrained")
        title = f"Rows a second against the fastest peer, on {' and '.join(map(str, cores))} cores"
        figure.suptitle(title, fontsize=12)
        for axes, panel in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            draw_panel(axes, *panel)
        figure.savefig(path, metadata={"Date": None})
    return [name for names in PANELS.values() for name in names if not results.get(name, {}).get("ratio")]


if __name__ == "__main__":
    missing = draw(report.saved() if report.RESULTS.exists() else {}, ROOT / "docs" / "performance.svg")
    print("Drew docs/performance.svg" + (f", without: {', '.join(missing)}" if missing else ""))
