"""Run many seeds of the simulation, or replay one with the daemons' logs."""

import argparse
import gc
import sys
from collections import Counter
from multiprocessing import Pool

from tests.simulation.oracle import Violation
from tests.simulation.world import simulate


def outcome(seed):
    try:
        return simulate(seed)
    except Violation as violation:
        return str(violation)
    except Exception as error:  # noqa: BLE001 - one that cannot be unpickled would hang the pool
        return f"seed {seed}: {error!r}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start at")
    parser.add_argument("--jobs", type=int, help="processes; default: one per core")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run only this seed, and print its logs")
    options = parser.parse_args()
    if options.replay is not None:
        print(dict(simulate(options.replay, verbose=True)))
        return 0
    seen, failed = Counter(), 0
    with Pool(options.jobs, gc.set_threshold, [50_000]) as pool:
        for result in pool.imap(outcome, range(options.first, options.first + options.seeds), chunksize=5):
            if isinstance(result, str):
                failed += 1
                print(result, flush=True)
            else:
                seen += result
    print(f"{dict(seen)}\n{options.seeds - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
