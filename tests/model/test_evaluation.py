import numpy as np
import pytest
from sklearn import metrics

from patchwire.model.data import Labelled
from patchwire.model.evaluation import Evaluation


def test_metrics_match_worked_example():
    test = Labelled(np.zeros((4, 2, 2, 1), np.uint8), np.array([0, 0, 0, 2]), ("a", "b", "c"))
    evaluation = Evaluation(test, np.array([[5, 5, 0], [1, 2, 0], [0, 3, 9], [0, 0, 1]]))
    assert evaluation.accuracy == 0.5
    assert evaluation.confusion().tolist() == [[1, 1, 1], [0, 0, 0], [0, 0, 1]]
    assert evaluation.get_class_results() == [("a", 3, 1 / 3), ("c", 1, 1.0)]
    assert evaluation.mistakes().tolist() == [2, 1]
    assert evaluation.balanced_accuracy == (1 / 3 + 1) / 2
    assert evaluation.worst_class == ("a", 3, 1 / 3)


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels, scores = rng.choice(3, 200, p=[0.7, 0.2, 0.1]), rng.integers(9, size=(200, 3))
    evaluation = Evaluation(Labelled(np.zeros((200, 1, 1, 1)), labels, ("a", "b", "c")), scores)
    pair = labels, scores.argmax(axis=1)
    np.testing.assert_array_equal(evaluation.confusion(), metrics.confusion_matrix(*pair))
    assert evaluation.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(*pair))
    accuracies = [result.accuracy for result in evaluation.get_class_results()]
    assert accuracies == pytest.approx(metrics.recall_score(*pair, average=None))
