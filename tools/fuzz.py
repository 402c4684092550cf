"""Fuzz Module.parse, nn.load, the rewriter or variable sizes, under caps on time and memory."""

import argparse
import importlib
import sys
from pathlib import Path


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support import fuzzing

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=fuzzing.TARGETS)
    parser.add_argument("inputs", type=int, help="how many; 0 shows the input of the first seed")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if not options.inputs:
        target = importlib.import_module(f"support.fuzzing.{options.target}")
        print(target.describe(options.first_seed))
        return 0
    failures = refusals = 0
    seeds = range(options.first_seed, options.first_seed + options.inputs)
    for seed, failure in fuzzing.campaign(options.target, seeds):
        is_refusal = failure.startswith(fuzzing.REFUSED)
        failures, refusals = failures + (not is_refusal), refusals + is_refusal
        print(f"seed {seed}: {failure}", flush=True)
    print(f"{failures} failures and {refusals} refusals in {options.inputs} inputs")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
