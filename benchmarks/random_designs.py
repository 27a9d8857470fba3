"""Checks random designs against the golden model, under gaps and stalls.

python benchmarks/random_designs.py [COUNT [FIRST_SEED]]
"""

import sys
from collections import Counter

from support.random_designs import create_random_plan, find_design_error


def main(count: int = 200, first_seed: int = 1000) -> None:
    feature_counts: Counter[str] = Counter()
    failure_count = 0
    for seed in range(first_seed, first_seed + count):
        plan = create_random_plan(seed, fold_classes=seed % 5 == 0)
        parameters = plan.parameters
        feature_counts.update({type(unit).__name__ for unit in plan.units})
        feature_counts.update(
            lanes=parameters.lanes > 1,
            passes=parameters.pass_count > 1,
            multicycle_beats=parameters.initiation_interval > 1,
            class_folds=parameters.fold_classes,
            colour=plan.pipeline.input_spec.depth > 1,
            features_out=not plan.ports.has_scores,
        )
        if error_message := find_design_error(plan):
            failure_count += 1
            print(f"Seed {seed}: {error_message}", flush=True)
    print(f"{count - failure_count} of {count} designs are exact. Designs with each feature:")
    for name, design_count in feature_counts.most_common():
        print(f"  {name}: {design_count}")
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
