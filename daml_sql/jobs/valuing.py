"""Draws the independent replicates from which sources are valued."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from daml_sql.acquisition.problem import Problem
from daml_sql.acquisition.shapley import Estimate
from daml_sql.acquisition.valuation import CLASSIFIER_ERROR, value_sources
from daml_sql.data.candidates import CANDIDATE_CELLS, Candidates
from daml_sql.data.columns import Columns
from daml_sql.data.pool import Pool
from daml_sql.data.strata import Strata
from daml_sql.jobs.assigning import BySource
from daml_sql.jobs.clustering import Clustering
from daml_sql.jobs.setup import Setup
from daml_sql.rows import Array
from daml_sql.splitting import hold_out

REPLICATES = 8
REPLICATE_ROWS = 12_000
ROWS_PER_SOURCE = 60


class Valuation(Setup):
    """Its candidates are a sample of every source, enough for each replicate to have rows of its own."""

    @cached_property
    def strata(self) -> Strata:
        return Strata.count(self.pool, self.source)

    @cached_property
    def _quotas(self) -> Array:
        """How many rows stand for each source in one replicate."""
        wanted = max(REPLICATE_ROWS, ROWS_PER_SOURCE * len(self.strata.names))
        return self.strata.allot(min(wanted, CANDIDATE_CELLS // (REPLICATES * self.encoder.width)))

    def _draw(self, held_rows: int) -> Candidates:
        whole, sample = self.pool, self.strata.sample(np.minimum(REPLICATES * self._quotas, self.strata.labelled))
        pool = Pool(self.session, Columns(self.session, sample), whole.labelled, self.arguments["key"], whole.seed)
        return Candidates.draw(pool, self.encoder, self.held, pool.rows, held_rows, self.source)

    def estimate(self) -> Estimate:
        sources = BySource(self.strata.names).assign(self.candidates.sources)
        problem, _ = self.problem(Clustering(None, sources, self.strata.rows))
        if problem.train.classes and not self.arguments["metric"]:
            problem = replace(problem, metric=CLASSIFIER_ERROR)
        if self.training.validation_table:
            model = problem.model
            problem = replace(problem, fit_start=lambda: model)
        return value_sources((self._replicate(problem, number) for number in range(REPLICATES)), self.workers)

    def _replicate(self, problem: Problem, number: int) -> Problem:
        """Whatever the seed decides is drawn afresh, so that the replicates differ as much as seeds would."""
        rng, parts = np.random.default_rng([self.pool.seed, 0, number + 1]), []
        for source, (quota, labelled) in enumerate(zip(self._quotas, self.strata.labelled, strict=True)):
            rows = np.flatnonzero(problem.clusters == source)
            is_sample = REPLICATES * quota < labelled
            parts.append(rows[number::REPLICATES] if is_sample else np.sort(rng.permutation(rows)[:quota]))
        drawn = np.concatenate(parts)
        problem = replace(problem, candidates=problem.candidates.take(drawn), clusters=problem.clusters[drawn], rng=rng)
        if self.training.validation_table:
            return problem
        fitted, held = (replace(rows, classes=problem.train.classes) for rows in self.training.split)
        owned = problem.train.take(np.arange(len(fitted), len(problem.train)))
        train, validation = hold_out(fitted + held, int(rng.integers(2**31)))
        return replace(problem, train=train + owned, validation=validation, fit_start=None)
