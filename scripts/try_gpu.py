"""The benchmarks, a profile, the checks, the tests and the autotuner on a GPU, from a checkout with nothing installed.

    python scripts/try_gpu.py --out results
    python scripts/try_gpu.py --out more --resume results/results.json      # go on, here or on another machine
    python scripts/try_gpu.py --out rehearsal --rehearse                    # on a CPU, in the interpreters

The exit status is 0 if all went well, 1 if something failed, 2 for bad input, and 3 if only time was lacking.

`results.json` has the `setting` that it belongs to, the `tuning` decided so far, and for each step its `items` with
their outcomes and its `attempts` with their tracebacks. The item "side by side" holds a benchmark's figures.
"""

import argparse
import asyncio
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # this checkout, whatever is installed

from mixpert._engines.backends.catalog import KERNEL_NAMES
from mixpert._tools.cli import FAILED, INTERRUPTED
from mixpert._tools.cli.options import positive_number
from scripts.gpu_run.machine import examine
from scripts.gpu_run.plan import REAL, REHEARSAL, narrowed, plan
from scripts.gpu_run.results import NAME, Results, load
from scripts.gpu_run.runner import Runner
from scripts.gpu_run.summary import faults, summary

UNFINISHED = 3


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=f"for {NAME} and log.txt")
    parser.add_argument("--resume", type=Path, metavar="FILE", help=f"go on from it (default: {NAME} in DIR, if any)")
    parser.add_argument("--seconds", type=positive_number, default=540, help="when to stop (default: 540)")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the steps with one of these in the name"
    )
    parser.add_argument("--rehearse", action="store_true", help="run small versions of the steps on a CPU")
    args = parser.parse_args(arguments)
    deadline = time.monotonic() + args.seconds
    try:
        earlier = load(args.out, args.resume)
        args.out.mkdir(parents=True, exist_ok=True)
        setting, environment, cores, processes = examine(args.rehearse, deadline)
        kernels = [name for name in KERNEL_NAMES if name not in setting["obstacles"]]
        stages = narrowed(plan(REHEARSAL if args.rehearse else REAL, kernels, cores), args.only)
        results = Results(args.out, setting, earlier)
    except OSError as error:
        parser.error(f"Cannot write in {args.out}: {error.strerror}. Name another --out.")
    except ValueError as error:
        parser.error(str(error))

    runner = Runner(results, environment, processes, deadline)
    asyncio.run(runner.run(stages))
    print(*summary(results.stored), sep="\n")
    if due := [step for stage in stages for step in stage if runner.is_due(step)]:
        print(f"{len(due)} steps are left. To go on, run this again with {args.out / NAME} in --out or as --resume.")
    return FAILED if any(faults(results.stored["steps"])) else UNFINISHED if due else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
