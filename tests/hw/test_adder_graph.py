import numpy as np
import pytest

from patchwire.hw.logic.adder_graph import AdderGraph, count_signed_digits


@pytest.mark.parametrize("seed", range(40))
def test_graph_computes_its_matrix_with_tight_ranges(seed):
    rng = np.random.default_rng(seed)
    max_weight = 2 ** rng.integers(1, 8)
    matrix = rng.integers(-max_weight, max_weight, rng.integers(1, 12, 2))
    matrix *= rng.random(matrix.shape) < rng.random() + 0.2
    values = range(-int(rng.integers(9)), int(rng.integers(1, 17)))
    graph = AdderGraph.from_matrix(matrix, values)

    # Evaluate it on the unit vectors, independently of its stored coefficients.
    rows = list(np.eye(graph.input_count, dtype=int))
    for node in graph.nodes[graph.input_count :]:
        assert all(graph.nodes[term.node].level < node.level for term in node.operands)
        rows.append(sum(term.factor * rows[term.node] for term in node.operands))
        extremes = np.sort(np.outer(rows[-1], [values[0], values[-1]])).sum(axis=0)
        assert [node.values[0], node.values[-1]] == extremes.tolist()
    actual = [term.factor * rows[term.node] if term else 0 * rows[0] for term in graph.outputs]
    np.testing.assert_array_equal(actual, matrix)


def test_sharing_saves_a_third_of_the_adders():
    matrix = np.random.default_rng(0).integers(-7, 8, (8, 49))
    graph = AdderGraph.from_matrix(matrix, range(16))
    assert len(graph.nodes) - graph.input_count < (count_signed_digits(matrix) - 1).sum() * 2 / 3
