"""Generates the data, runs the contenders in turn, checks their answers, and writes a table and a chart."""

import argparse
import shutil
from pathlib import Path

import report
from bench import Bench
from limits import bounds, scale
from suites import csv, everyone, increment, month, shapes, small, snapshot, year

from cluster import cluster

ALL = {run.__name__: run for run in (everyone, snapshot, shapes, csv, month, bounds, scale, year, small)}
SUITES = {"increment": increment, **ALL, "cluster": cluster}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"all, or any of {', '.join(SUITES)}")
    parser.add_argument("--zipper", type=Path, required=True, help="the release binary")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the data and the results")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    names = [name for typed in args.suites or ["increment"] for name in (ALL if typed == "all" else [typed])]
    if unknown := [name for name in names if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]}")

    work = args.work.resolve()
    bench = Bench(args.zipper.resolve(), work / "data", args.rows, args.runs)
    for name in names:
        SUITES[name](bench)
        shutil.rmtree(bench.work)
        (work / "results.md").write_text(report.markdown(bench.results, bench.facts))
        (work / "results.svg").write_text(report.chart(bench.results, args.rows))
    print(f"\n{(work / 'results.md').read_text()}\nAlso in {work / 'results.md'}, with a chart in results.svg.")


if __name__ == "__main__":
    main()
