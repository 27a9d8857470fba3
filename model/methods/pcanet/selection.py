"""Filter selection by greedy swaps, each evaluated with a briefly trained classifier."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from scipy import special

from patchwire import progress
from patchwire.model.batches import create_batch_slices
from patchwire.model.kernels.features import compute_feature_matrix
from patchwire.model.pipeline import Pipeline
from patchwire.model.training.augmentation import Augmentation
from patchwire.model.training.classifier import Classifier, Examples

type Selection = tuple[tuple[int, ...], ...]  # for each stage, the indices of its selected filters

_VALIDATION_FRACTION = 1 / 3
_PROBE_EPOCHS = 2
_SCALES = np.geomspace(1 / 4, 4, 33)


def search_swaps(
    initial: Selection, candidate_counts: Sequence[int], compute_loss: Callable[[Selection], float]
) -> Selection:
    """In each stage, swap the least useful filter for the best unused one while the loss falls."""
    compute_loss, best = cache(compute_loss), initial

    def replace_stage(stage: int, indices: set[int]) -> Selection:
        return (*best[:stage], tuple(sorted(indices)), *best[stage + 1 :])

    with progress.track_task("Choosing filters"):
        for stage, count in enumerate(candidate_counts):
            for _ in range(len(initial[stage]) if count > len(initial[stage]) else 0):
                selected = set(best[stage])
                removals = [replace_stage(stage, selected - {index}) for index in sorted(selected)]
                retained = (
                    set(min(removals, key=compute_loss)[stage]) if len(selected) > 1 else set()
                )
                swaps = [
                    replace_stage(stage, retained | {index})
                    for index in range(count)
                    if index not in selected
                ]
                if compute_loss(swap := min(swaps, key=compute_loss)) >= compute_loss(best):
                    break
                best = swap
    return best


def compute_probe_loss(
    features: Pipeline,
    images: np.ndarray,
    labels: np.ndarray,
    augmentation: Augmentation,
    seed: int,
) -> float:
    """Return a briefly trained classifier's cross-entropy on a held-out part of ``images``.

    It varies far less than accuracy. It is minimised over the scale of the scores, so that features
    which merely converge sooner gain nothing.
    """
    validation_count = max(round(_VALIDATION_FRACTION * len(labels)), 1)
    compute_features = partial(compute_feature_matrix, features)
    examples = Examples(
        images[validation_count:], labels[validation_count:], compute_features, augmentation, seed
    )
    probe = Classifier(examples, int(labels.max()) + 1)
    probe.fit(_PROBE_EPOCHS)
    batches = create_batch_slices(validation_count, features.output.size)
    scores = np.concatenate([probe.compute_scores(images[batch]) for batch in batches])
    margins = scores - scores[np.arange(validation_count), labels[:validation_count], None]
    return float(special.logsumexp(_SCALES[:, None, None] * margins, axis=2).mean(axis=1).min())
