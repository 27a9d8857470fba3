"""Selects the most accurate variant of a recipe that fits a board and the limit on its weights."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import log2
from typing import NamedTuple

from patchwire.errors import HardwareError
from patchwire.model.pipeline import Pipeline
from patchwire.model.recipe import Recipe

_SUFFICIENT_RATE = 1 / 8  # no accuracy is traded for a higher one
_MIN_SPEEDUP_PER_STEP = 2  # that justifies one step towards a smaller recipe
_LOSS_RATIO_PER_DOUBLING = 1.07  # that twice the rate justifies, below _SUFFICIENT_RATE
_MIN_LOSS = 0.01  # added to each loss, so that ratios of negligible losses decide nothing


class Candidate(NamedTuple):
    recipe: Recipe
    features: Pipeline
    rate: float  # in beats per cycle; 0 if it does not fit


def find_candidates(
    recipe: Recipe,
    create_candidate: Callable[[Recipe], Candidate],
    is_within_limit: Callable[[Recipe], bool] = lambda _: True,
) -> list[Candidate]:
    """Return variants of ``recipe`` that fit: only itself, if it does at a sufficient rate.

    Each of the recipe's size sequences gives its largest member that fits, and a smaller one if
    that is much faster. If no variant ``is_within_limit``, the smallest counts as within it.
    """
    create_candidate = cache(create_candidate)
    if is_within_limit(recipe) and (original := create_candidate(recipe)).rate >= _SUFFICIENT_RATE:
        return [original]

    def select_filters(classifier: Recipe) -> Candidate:
        recipes = list(classifier.iterate_cheaper_filters())
        cheapest = create_candidate(recipes[-1])
        if cheapest.rate or (classifier == recipe and create_candidate(recipe).rate):
            return _select_candidate(recipes, create_candidate)
        return cheapest

    def search_sequence(sequence: Sequence[Recipe]) -> Iterator[Candidate]:
        for index, classifier in enumerate(sequence):
            if select_filters(classifier).rate:
                variants = map(create_candidate, classifier.iterate_cheaper_filters())
                yield next(variant for variant in variants if variant.rate)
                # Planning is slow, so only the first sequence goes on to smaller classifiers.
                end = None if sequence is allowed[0] else index + 1
                yield _select_candidate(sequence[index:end], select_filters)
                return

    sequences = [list(sequence) for sequence in recipe.get_size_sequences()]
    allowed = [list(filter(is_within_limit, sequence)) for sequence in sequences]
    if not any(allowed):
        allowed = [sequence[-1:] for sequence in sequences]
    candidates = {item.recipe: item for sequence in allowed for item in search_sequence(sequence)}
    if candidates:
        return list(candidates.values())
    hint = f" Leave out some of your settings: {', '.join(sorted(recipe.fixed))}."
    raise HardwareError(
        "Even the smallest form of this recipe does not fit the board. Use a larger board, "
        f"smaller images or fewer classes.{hint if recipe.fixed else ''}"
    )


def select_best_candidate(
    candidates: Sequence[Candidate], get_loss: Callable[[Candidate], float]
) -> Candidate:
    """Return the candidate with the lowest loss, after a penalty for an insufficient rate."""

    def compute_cost(candidate: Candidate) -> float:
        doublings = max(log2(_SUFFICIENT_RATE / candidate.rate), 0)
        return (get_loss(candidate) + _MIN_LOSS) * _LOSS_RATIO_PER_DOUBLING**doublings

    return min(candidates, key=compute_cost)


def is_rate_sufficient(rate: float, sized_rate: float) -> bool:
    """Return whether a variant of a sized pipeline is still fast enough."""
    return rate >= min(sized_rate, _SUFFICIENT_RATE)


def _select_candidate(
    recipes: Sequence[Recipe], create_candidate: Callable[[Recipe], Candidate]
) -> Candidate:
    """Return the candidate with the best rate, discounted for each step down ``recipes``."""
    first, *others = recipes
    best = create_candidate(first)
    required_rate = best.rate
    for recipe in others:
        required_rate *= _MIN_SPEEDUP_PER_STEP
        if required_rate > _SUFFICIENT_RATE:
            break
        if (candidate := create_candidate(recipe)).rate >= required_rate:
            best, required_rate = candidate, candidate.rate
    return best
