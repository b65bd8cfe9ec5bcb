"""Fuzz logkeel's parsers with atheris, one after another: `python -m tests.fuzz [TARGET...] [--seconds N]`.

A finding is an exception other than `LogkeelError`, or an input that takes too much time or memory.
"""

import argparse
import contextlib
import hashlib
import io
import multiprocessing
import os
import re
import sys
from pathlib import Path

WORK = Path(__file__).parents[2] / ".cache" / "fuzz"
MAX_INPUT_BYTES = 8192


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=10, help="for each target (default: 10)")
    parser.add_argument("--timeout", type=int, default=10, help="seconds for one input (default: 10)")
    parser.add_argument("--memory", type=int, default=1024, help="limit in MiB (default: 1024)")
    parser.add_argument("--list", action="store_true", help="print the targets")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run a saved input, without atheris")
    arguments = parser.parse_args()
    if min(arguments.seconds, arguments.timeout, arguments.memory) < 1:
        parser.error("--seconds, --timeout and --memory must be positive")
    if arguments.replay and len(arguments.targets) != 1:
        parser.error("--replay needs one TARGET")
    return arguments


def instrument():
    """Before anything else imports the parsers."""
    try:
        import atheris
    except ImportError:
        sys.exit("atheris is missing; install it with: pip install -e '.[dev,fuzz]'")
    with atheris.instrument_imports(include=["logkeel"]):
        import tests.fuzz.drivers  # noqa: F401


def run_atheris(target, folder, arguments):
    """In a process of its own, since libFuzzer ends by exiting."""
    import atheris

    with (folder / "log").open("wb") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    flags = {
        "max_total_time": arguments.seconds,
        "timeout": arguments.timeout,
        "rss_limit_mb": arguments.memory,
        "max_len": MAX_INPUT_BYTES,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    options = [f"-{flag}={value}" for flag, value in flags.items()]
    atheris.Setup([sys.argv[0], *options, str(folder / "corpus")], target.attempt)
    atheris.Fuzz()


def fuzz(name, target, arguments):
    """How many inputs were tried, and whether all went well. The corpus is kept for the next run."""
    folder = WORK / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    with contextlib.redirect_stdout(io.StringIO()):  # some are made by a backup, which logs
        seeds = target.seeds()
    for seed in seeds:
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    process = multiprocessing.get_context("fork").Process(
        target=run_atheris, args=(target, folder, arguments)
    )
    process.start()
    process.join()
    log = (folder / "log").read_text(errors="replace")
    count = max(map(int, re.findall(r"(?m)^(?:#|stat::number_of_executed_units: *)(\d+)", log)), default=0)
    passed = process.exitcode == 0 and count > 0
    print(f"{name:28}{count:>12,}  {'ok' if passed else f'FAILED: see {folder}/log'}", flush=True)
    for saved in re.findall(r"Test unit written to (.+)", log):
        print(f"  python -m tests.fuzz {name} --replay {saved}", flush=True)
    return count, passed


def main():
    arguments = parse_arguments()
    if not (arguments.list or arguments.replay):
        instrument()
    from tests.fuzz.targets import TARGETS

    if unknown := [name for name in arguments.targets if name not in TARGETS]:
        sys.exit(f"there is no target {unknown[0]}; --list prints them")
    if arguments.list:
        print(*TARGETS, sep="\n")
    elif arguments.replay:
        TARGETS[arguments.targets[0]].attempt(arguments.replay.read_bytes())
    else:
        counts, passed = zip(
            *(fuzz(n, TARGETS[n], arguments) for n in arguments.targets or TARGETS), strict=True
        )
        print(f"{len(counts)} targets, {sum(counts):,} inputs, {passed.count(False)} failed")
        sys.exit(not all(passed))


if __name__ == "__main__":
    main()
