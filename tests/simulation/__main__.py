"""Runs seeds, one after another on each core, until that many faults have struck."""

import argparse
import itertools
import multiprocessing
import sys
from collections import Counter

from tests.simulation.runs import RunFailed, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    options, struck = parser.parse_args(), Counter()
    seeds = itertools.islice(itertools.count(options.seed), options.faults)
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        try:
            for runs, counts in enumerate(pool.imap(simulate, seeds), 1):
                struck += counts
                print(f"Runs: {runs:,}. Faults: {struck.total():,}.", flush=True)
                if struck.total() >= options.faults:
                    break
        except RunFailed as failure:
            sys.exit(f"{failure.__cause__}\nTo repeat it, give that seed as --seed, with --faults 1.")
    print(*(f"{count:8,}  {name}" for name, count in struck.most_common()), "All passed.", sep="\n")


if __name__ == "__main__":
    main()
