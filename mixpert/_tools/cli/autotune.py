"""`mixpert autotune`: check and time the kernels on this device, and keep the result."""

import argparse
import time
import warnings

from ..._engines.backends.catalog import KERNEL_NAMES
from ..._support.progress import shown_progress
from ..autotune.sweep import Sweep, Trial, autotune, best_trials
from ..autotune.workloads import CONFIGS
from . import FAILED
from .options import positive_number, whole_number
from .output import print_json
from .terminal import complain, print_fields, printable

_LARGEST_SIZE = 16384


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", action="append", choices=KERNEL_NAMES, help="try only this one; may be repeated")
    parser.add_argument("--seconds", type=whole_number, default=120, help="when to stop trying settings (default: 120)")
    parser.add_argument("--size", type=positive_number, help="of the matrices (default: 4096, or 2048 on a CPU)")
    parser.add_argument("--repeats", type=positive_number, default=20, help="runs that must agree (default: 20)")
    parser.add_argument(
        "--interpret", action="store_true", help="on a CPU, rehearse in the interpreters; saves nothing"
    )


def run(args: argparse.Namespace) -> int:
    if args.size is not None and args.size > _LARGEST_SIZE:
        raise ValueError(f"--size {args.size} is too large. Use at most {_LARGEST_SIZE}.")
    names = list(dict.fromkeys(args.backend or KERNEL_NAMES))
    start = time.monotonic()
    with warnings.catch_warnings(record=True) as caught, shown_progress() as progress:

        def tell(news: Trial | str) -> None:
            """Report progress. A trial shows its settings, so that a log keeps what an interrupted run found."""
            spent = min(1, (time.monotonic() - start) / max(args.seconds, 1))
            progress(news if isinstance(news, str) else f"{_described(news)} {news.settings.to_json()}", spent)

        progress("Timing xla, the reference", 0)
        sweep = autotune(names, args.seconds, args.size, args.repeats, args.interpret, tell)
    for warning in caught:
        complain(f"warning: {warning.message}")
    if args.json:
        trials = [{**vars(trial), "settings": trial.settings.to_json()} for trial in sweep.trials]
        print_json({**vars(sweep), "tuning": sweep.tuning.to_json(), "trials": trials})
    else:
        print_fields(_fields(sweep, names))
    return FAILED if any(trial.outcome == "differs" for trial in sweep.trials) or any(sweep.faults.values()) else 0


def _described(trial: Trial) -> str:
    result = f"{1e3 * trial.seconds:.3g} ms" if trial.outcome == "matches" else f"{trial.outcome}: {trial.detail}"
    return printable(f"{trial.backend}, {CONFIGS[trial.sums]}: {result}")


def _fields(sweep: Sweep, names: list[str]) -> dict[str, object]:
    best = best_trials(sweep.trials)

    def verdict(name: str) -> str:
        if name in sweep.skipped:
            return f"not tried: {sweep.skipped[name]}"
        if name not in best:
            faults = [trial for trial in sweep.trials if trial.backend == name and trial.outcome != "matches"]
            return f"not usable: {_described(faults[-1])}"
        if sweep.faults[name]:
            return f"not usable: {printable(sweep.faults[name])}"
        ratios = (
            f"{sweep.xla_seconds[sums] / trial.seconds:.2f} for {CONFIGS[sums]}"
            for sums, trial in sorted(best[name].items())
        )
        return f"same bits as xla from every kernel; speed over xla: {'; '.join(ratios)}"

    rates = sweep.tuning.rates
    products = (f"{name} {2e-9 / getattr(rates, name):,.0f}" for name in ("int8", "float32", "float64"))
    return {
        "device": f"{sweep.device}, at n={sweep.size}",
        "GOP/s": ", ".join(products),
        "memory": f"{1e-9 / rates.byte:,.1f} GB/s through the passes, and {1e6 * rates.launch:.2g} us a launch",
        **{name: verdict(name) for name in names},
        "default": sweep.tuning.default,
        "saved in": sweep.cache or "nothing was saved",
    }
