"""The results: kept as JSON, with the latest run of each workload, and shown as tables."""

import json
import platform
from statistics import geometric_mean, median

from benchmarks.workload import CORES, EXAMPLES, WORK

RESULTS = WORK / "results.json"
VERSION = 1
LEGEND = (
    "rows/s: the median round, and the range.\n"
    "MB: the peak of anonymous resident memory, sampled every 50 ms and summed over a system's processes.\n"
    "Ratio: feedline's rate over the fastest peer's, in the median round."
)


def summarise(systems):
    """Add the fastest peer and the ratio to it, which are None where a side has no figure."""
    rates = {system: result["rates"] for system, result in systems.items() if "rates" in result}
    ours = rates.pop("feedline", None)
    peer = max(rates, key=lambda system: median(rates[system]), default=None)
    ratio = median(a / b for a, b in zip(ours, rates[peer], strict=True)) if ours and peer else None
    return {"systems": systems, "fastest_peer": peer, "ratio": ratio}


def saved(path=RESULTS):
    content = json.loads(path.read_text())
    if content["version"] != VERSION:
        raise SystemExit(f"{path} has version {content['version']}, not {VERSION}: delete it and run again.")
    return content["workloads"]


def save(name, result, **settings):
    workloads = saved() if RESULTS.exists() else {}
    workloads[name] = result | settings | {"cores": CORES, "platform": platform.platform()}
    RESULTS.write_text(json.dumps({"version": VERSION, "workloads": workloads}, indent=1))


def table(name, result):
    lines = [f"{name:22}{'rows/s':>12}{'':26}{'MB':>6}"]
    for system, each in result["systems"].items():
        if "error" in each:
            lines.append(f"  {system:20}NO RESULT: {each['error']}")
        else:
            rates, megabytes = each["rates"], each["peak_memory"] / 1e6
            spread = f"({min(rates):,.0f} - {max(rates):,.0f})"
            lines.append(f"  {system:20}{median(rates):12,.0f}  {spread:24}{megabytes:6,.0f}")
    return "\n".join(lines)


def ratios(results):
    lines = []
    for name, result in results.items():
        verdict = f"{result['ratio']:6.2f}x  {result['fastest_peer']}" if result["ratio"] else "no ratio"
        missing = [system for system, each in result["systems"].items() if "error" in each]
        lines.append(f"{name:22}{verdict}" + (f"  (no result: {', '.join(missing)})" if missing else ""))
    examples = [result["ratio"] for name, result in results.items() if name in EXAMPLES and result["ratio"]]
    if len(examples) > 1:
        mean = geometric_mean(examples)
        lines.append(f"{'geometric mean':22}{mean:6.2f}x  over {len(examples)} of {len(EXAMPLES)} examples")
    return "\n".join(lines)
