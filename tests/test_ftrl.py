import math

import numpy as np
import pytest

from daml_sql.models.base import Link
from daml_sql.models.ftrl import Ftrl
from daml_sql.models.linear import Linear
from daml_sql.models.trees import Trees
from daml_sql.rows import Rows

ALPHA, BETA, L1 = 0.3, 1.0, 0.02


def rows(count, classes, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4)).astype(np.float32)
    signal = x[:, 0] - x[:, 1] + rng.normal(size=count)
    return Rows(x, np.digitize(signal, np.linspace(-2, 2, classes + 1)[1:-1]) if classes else 1e6 * signal, classes)


def design(embedding, outputs):
    """Each row as an explicit (outputs, weights) matrix."""
    if embedding.leaves is None:
        return [np.kron(row, np.eye(outputs)) for row in embedding.features]
    matrices = np.zeros((len(embedding), outputs, embedding.leaf_count))
    for matrix, leaves in zip(matrices, embedding.leaves, strict=True):
        for tree, leaf in enumerate(leaves):
            matrix[tree % outputs, leaf] = math.sqrt(10 * outputs / len(leaves))
    return matrices


def gradient(link, matrix, margin, target):
    if link.classes > 2:
        return (np.exp(margin) / np.exp(margin).sum() - np.eye(link.classes)[int(target)]) @ matrix
    return ((1 / (1 + np.exp(-margin)) if link.classes else margin) - target) @ matrix


def reference(link, train, train_y, batch, batch_y):
    """Algorithm 1, one row and one coordinate at a time."""
    warm = zip(design(train, link.outputs), train.margins.astype(float), link.targets(train_y), strict=True)
    n = sum(gradient(link, *row) ** 2 for row in warm)
    z = np.zeros(len(n))

    def weights():
        return np.array(
            [
                0 if abs(zi) <= L1 else -ALPHA / (BETA + math.sqrt(ni)) * (zi - math.copysign(L1, zi))
                for zi, ni in zip(z, n, strict=True)
            ]
        )

    for matrix, margin, target in zip(design(batch, link.outputs), batch.margins, link.targets(batch_y), strict=True):
        w = weights()
        for i, g in enumerate(gradient(link, matrix, margin + matrix @ w, target)):
            z[i] += g - (math.sqrt(n[i] + g * g) - math.sqrt(n[i])) / ALPHA * w[i]
            n[i] += g * g
    return weights()


@pytest.fixture(params=[0, 2, 3], ids=["regression", "binary", "multiclass"])
def classes(request):
    return request.param


@pytest.fixture(params=[Linear(), Trees({"n_estimators": 5, "max_depth": 3})], ids=["linear", "xgboost"])
def started(request, classes):
    train = rows(80, classes, 0)
    model = request.param.fit(train)
    return model, train, Ftrl.start(model.link, model.embed(train), train.y, ALPHA, BETA, L1)


def test_matches_a_plain_reference(started, classes):
    model, train, head = started
    batch, unseen = rows(40, classes, 1), model.embed(rows(30, classes, 2))
    expected = reference(model.link, model.embed(train), train.y, model.embed(batch), batch.y)
    updated = head.updated(model.embed(batch), batch.y)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(updated.offsets[0], expected, atol=1e-6)
    margins = unseen.margins + np.array([matrix @ expected for matrix in design(unseen, model.link.outputs)])
    np.testing.assert_allclose(updated.predict(unseen)[0], model.link.predictions(margins), rtol=1e-4)


def test_an_empty_update_changes_no_prediction(started, classes):
    model, train, head = started
    nothing = np.zeros(0, int)
    updated = head.updated(model.embed(train).take(nothing), train.y[nothing])
    np.testing.assert_allclose(updated.predict(model.embed(train))[0], model.predict(train), rtol=1e-6)


def test_an_update_leaves_the_earlier_state_to_roll_back_to(started, classes):
    model, _, head = started
    batch, n = rows(40, classes, 1), head.n.copy()
    head.updated(model.embed(batch), batch.y)
    assert not head.z.any()
    np.testing.assert_array_equal(head.n, n)


def test_a_batch_of_coalitions_equals_each_one_alone(started, classes):
    model, _, head = started
    batch = rows(40, classes, 1)
    embedded, members = model.embed(batch), np.random.default_rng(0).random((5, 40)) < 0.5
    together = head.updated(embedded, batch.y, members).predict(embedded)
    for inside, predicted in zip(members, together, strict=True):
        alone = head.updated(embedded.take(inside), batch.y[inside]).predict(embedded)[0]
        np.testing.assert_allclose(predicted, alone, rtol=1e-4)


def test_regression_labels_are_standardised():
    link = Link.fit(rows(100, 0, 0))
    assert link.targets(rows(100, 0, 0).y).std() == pytest.approx(1)


@pytest.mark.parametrize("params", [{}, {"gamma": 2, "tree_method": "exact"}, {"max_depth": 0, "max_leaves": 9}])
def test_the_leaves_are_those_that_xgboost_finds(classes, params):
    train = rows(300, classes, 0)
    train.x[np.random.default_rng(0).random(train.x.shape) < 0.1] = np.nan
    model = Trees({"n_estimators": 8, **params}).fit(train)
    embedding = model.embed(train)
    starts = embedding.leaves - model.nodes(train)
    assert (starts == starts[0]).all() and embedding.leaves.max() < embedding.leaf_count
    assert (embedding.leaves.max(axis=0)[:-1] < starts[0, 1:]).all()
