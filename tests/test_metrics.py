import numpy as np
import pytest
from sklearn import metrics

from daml_sql.models.metrics import METRICS
from daml_sql.rows import Rows


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_metrics_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    y, weight = rng.integers(classes, size=300), rng.random(300)
    odds = rng.integers(1, 5, size=(300, classes)) + np.eye(classes)[y]  # coarse, so that there are ties
    p, rows = odds / odds.sum(axis=1, keepdims=True), Rows(np.empty((300, 0)), y, classes, weight=weight)
    areas = [metrics.roc_auc_score(y == c, p[:, c], sample_weight=weight) for c in range(classes)]
    expected = {
        "auc": np.mean(areas),
        "log_loss": metrics.log_loss(y, p, sample_weight=weight),
        "accuracy": metrics.accuracy_score(y, p.argmax(1), sample_weight=weight),
        "f1": metrics.f1_score(y, p.argmax(1), average="binary" if classes == 2 else "macro", sample_weight=weight),
    }
    assert {name: METRICS[name].score(p, rows) for name in expected} == pytest.approx(expected)


def test_regression_metrics_equal_scikit_learns():
    y, noise, weight = np.random.default_rng(0).random((3, 300))
    formulas = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    for name, formula in formulas.items():
        score = METRICS[name].score(y + noise, Rows(np.empty((300, 0)), y, 0, weight=weight))
        assert score == pytest.approx(formula(y, y + noise, sample_weight=weight))
