"""Run the benchmarks, all or by name, on an otherwise idle machine. See docs/performance.md."""

import argparse
import sys
import warnings

from benchmarks import accuracy, cost, sampling

BENCHMARKS = {
    "gradient": cost.gradient,
    "free-order": cost.free_order,
    "memory": cost.memory,
    "predict": cost.predict,
    "linear": cost.linear,
    "cold-start": sampling.cold_start,
    "motorcycle": sampling.motorcycle,
    "concrete": sampling.concrete,
    "mauna-loa": sampling.mauna_loa,
    "noise": accuracy.noise_models,
    "accuracy": accuracy.held_out,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", choices=list(BENCHMARKS), metavar="NAME")
warnings.filterwarnings("ignore", module="sklearn")
missed = False
for name in parser.parse_args().names or BENCHMARKS:
    print(f"\n{name}", flush=True)
    for line in BENCHMARKS[name]():
        print(f"  {line}", flush=True)
        missed |= "MISSED" in line
sys.exit(missed)
