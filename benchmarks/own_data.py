"""Accuracy on default settings, beside scikit-learn's on the same images.

    python benchmarks/own_data.py DATA MODEL

It trains MODEL as `patchwire train DATA -o MODEL` does. The baselines are at their defaults too,
and see the same preprocessed pixels.
"""

import sys
import time

from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from patchwire.model import load_data, save_model, train


def main(source, path):
    data, start = load_data(source), time.process_time()
    training = data.training()
    model = train(training, "pcanet")
    seconds = time.process_time() - start
    save_model(model, path)
    test = data.scoring(model)
    print(
        f"{len(training)} + {len(test)} images of {training.images.shape[1:]}, {seconds:.0f} CPU s"
    )
    print(f"{'patchwire':24}{test.compute_accuracy(model.pipeline.predict(test.images)):.1%}")
    train_pixels, test_pixels = (
        split.images.reshape(len(split), -1) / training.images.max() for split in (training, test)
    )
    for baseline in (
        LogisticRegression(max_iter=1000),
        SVC(),
        RandomForestClassifier(random_state=0),
    ):
        predicted = baseline.fit(train_pixels, training.labels).predict(test_pixels)
        print(f"{type(baseline).__name__:24}{test.compute_accuracy(predicted):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
