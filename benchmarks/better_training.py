"""The effect of a teacher, and of filter selection, on small recipes.

    python benchmarks/better_training.py DATA RECIPE:CANDIDATES...

The effects are too small to see on a model's own few validation images. So every model, and the
teacher (`pcanet`), trains on two thirds of the training split and is scored on the last third.
"""

import argparse
import time
from dataclasses import replace

from patchwire.model import load_data, load_recipe, train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("recipes", nargs="+")
    options = parser.parse_args()
    data = load_data(options.data).training()
    train_split, holdout_split = (
        replace(data, images=data.images[part], labels=data.labels[part])
        for part in (slice(2 * len(data) // 3), slice(2 * len(data) // 3, None))
    )

    def measure_recipe(name, *settings, teacher=None):
        start = time.process_time()
        model = train(train_split, load_recipe(name, settings), teacher=teacher)
        seconds = time.process_time() - start
        accuracy = holdout_split.compute_accuracy(model.pipeline.predict(holdout_split.images))
        variant = "teacher" if teacher else " ".join(settings)
        print(f"| {name} | {variant} | {accuracy:.2%} | {seconds:.0f} |", flush=True)
        return model

    print("| Recipe | With | Accuracy | CPU s |")
    teacher = measure_recipe("pcanet")
    for name, candidates in (argument.split(":") for argument in options.recipes):
        measure_recipe(name)
        measure_recipe(name, teacher=teacher)
        measure_recipe(name, f"candidates={candidates}")


if __name__ == "__main__":
    main()
