"""Time feedline and its peers on the same files and cores. Exits with 1 if a system gave no result."""

import argparse
import sys

from benchmarks import report
from benchmarks.harness import measure
from benchmarks.workload import CORE, CORES, EXAMPLES

GROUPS = {"core": CORE, "examples": EXAMPLES}


def main():
    known = [*GROUPS, *CORE, *EXAMPLES]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each system (default: 3)")
    parser.add_argument("--seconds", type=float, help="of each turn (default: 2, and 3.5 for the examples)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no workload is called {unknown[0]!r}. Choose from: {', '.join(known)}")
    if args.rounds < 1 or (args.seconds is not None and args.seconds <= 0):
        parser.error("--rounds and --seconds must be above 0")

    print(f"{CORES} cores, {args.rounds} rounds.\n{report.LEGEND}\n", flush=True)
    results = {}
    for name in dict.fromkeys(each for given in args.names or GROUPS for each in GROUPS.get(given, [given])):
        seconds = args.seconds or (3.5 if name in EXAMPLES else 2)  # Examples have slower batches.
        results[name] = report.summarise(measure(name, args.rounds, seconds))
        report.save(name, results[name], seconds=seconds)
        print(report.table(name, results[name]), end="\n\n", flush=True)
    print(f"{report.ratios(results)}\n\nSaved in {report.RESULTS}")
    return any("error" in each for result in results.values() for each in result["systems"].values())


if __name__ == "__main__":
    sys.exit(main())
