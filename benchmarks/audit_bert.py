"""The time and memory of `audit` on BERT in float32, beside the model's own first call. Each runs in a new process."""

import argparse
import json
import resource
import subprocess
import sys
import time


def measure(job: str, name: str, batch: int, length: int) -> dict[str, float]:
    import jax
    import numpy as np
    from flax import nnx

    import mixpert
    from mixpert.apps import nn

    model = nn.Bert.load(name, scheme="native")
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    start, found = time.perf_counter(), {}

    def note(stage: str) -> None:
        found[f"{stage} s"] = time.perf_counter() - start
        found[f"{stage} MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    if job == "native":
        jax.block_until_ready(nnx.jit(lambda model, ids: model(ids))(model, ids))
        note("native")
    else:
        report = mixpert.audit(model, ids, progress=False)
        note("digits")
        report.to_json()  # which needs every field
        print(report, file=sys.stderr)
        note("report")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--job", choices=("native", "audit"), help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        print(json.dumps(measure(args.job, args.model, args.batch, args.length)))
        return
    found = {}
    for job in ("native", "audit"):
        found |= json.loads(subprocess.check_output([sys.executable, *sys.argv, "--job", job]))
    for stage in ("native", "digits", "report"):
        seconds, memory = (found[f"{stage} {unit}"] for unit in ("s", "MB"))
        print(
            f"{stage:8}{seconds:6.1f} s ({seconds / found['native s']:5.1f} times)"
            f"{memory:7.0f} MB at the peak ({memory / found['native MB']:.1f} times)"
        )


if __name__ == "__main__":
    main()
