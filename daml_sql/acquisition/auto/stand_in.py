"""A quick likeness of the user's XGBoost model. It errs in nearly the same places."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from daml_sql.acquisition.auto.boosting import Bins, Boosting, Grove
from daml_sql.acquisition.auto.study import targets_of
from daml_sql.models.base import Estimator, Link
from daml_sql.models.trees import Trees
from daml_sql.rows import Array, Rows

DEEPEST = 8
OBJECTIVES = ("reg:squarederror", "binary:logistic", "multi:softprob")


@dataclass(frozen=True)
class Likeness:
    link: Link
    bins: Bins
    grove: Grove

    def predict(self, rows: Rows) -> Array:
        return self.link.predictions(self.grove.margins(self.bins(rows.x)))


@dataclass(frozen=True)
class StandIn:
    boosting: Boosting
    bins: int
    positive_weight: float

    @classmethod
    def like(cls, estimator: Estimator, classes: int, trees: int, bins: int) -> StandIn | None:
        """Fewer trees with longer steps, and coarser splits. None for other estimators, and other objectives."""
        if not isinstance(estimator, Trees):
            return None
        settings = {name: value for name, value in estimator.settings(classes).items() if value is not None}
        if settings["objective"] not in OBJECTIVES or not settings["n_estimators"]:
            return None

        def setting(name: str, default: float) -> float:
            return float(settings.get(name, default))

        rounds = min(settings["n_estimators"], trees)
        rate = 1 - (1 - min(setting("learning_rate", 0.3), 1)) ** (settings["n_estimators"] / rounds)
        leaves = min(2 ** min(setting("max_depth", 6) or DEEPEST, DEEPEST), setting("max_leaves", 0) or math.inf)
        boosting = Boosting(
            rounds,
            min(rate, 0.5),
            depth=max(math.ceil(math.log2(leaves)), 1),
            penalty=setting("reg_lambda", 1),
            least_curvature=setting("min_child_weight", 1),
            seed=estimator.seed,
        )
        return cls(boosting, bins, setting("scale_pos_weight", 1) if classes == 2 else 1)

    def fit(self, rows: Rows) -> Likeness:
        link, bins = Link.fit(rows), Bins.fit(rows.x, self.bins)
        weights = rows.weights * np.where(rows.y == 1, self.positive_weight, 1)
        return Likeness(link, bins, self.boosting.fit(bins(rows.x), targets_of(link, rows.y), weights, rows.classes))
