"""From a call's arguments to the arrays that a policy works on."""

from __future__ import annotations

import copy
from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from daml_sql.acquisition.clusterers.base import find_clusterer
from daml_sql.acquisition.policies.base import NO_ROWS
from daml_sql.acquisition.problem import Problem, Settings
from daml_sql.data.candidates import CANDIDATES_PER_ROW, Candidates
from daml_sql.data.columns import Columns
from daml_sql.data.labelled import read_labelled
from daml_sql.data.labels import is_labelled
from daml_sql.data.pool import KEY, Pool
from daml_sql.data.region import Region
from daml_sql.errors import DamlError, warn
from daml_sql.jobs.checks import can_train_on, check_features, check_gaps
from daml_sql.jobs.clustering import Clustering, cluster_pool
from daml_sql.joins.pool import sampled_join
from daml_sql.rows import Array, Rows
from daml_sql.session import Arguments, Session
from daml_sql.splitting import drop_overlap, hold_out, not_among
from daml_sql.training import Training, snapshot
from daml_sql.workers import Workers

# A second draw is worth its scan if the user's region holds less than this share of the pool.
SMALL_REGION = 0.4
REGION_CANDIDATES = 0.5


class Setup:
    """The model, its rows and the pool's candidates.

    `taken` names rows that an earlier run acquired. `test` asks for rows that steer nothing: a table of them, or
    True to hold back half of the validation rows.
    """

    def __init__(
        self,
        session: Session,
        arguments: Arguments,
        workers: Workers,
        k: int,
        taken: Array = NO_ROWS,
        test: Columns | bool = False,
    ) -> None:
        self.session, self.arguments, self.workers, self.k, self.taken = session, arguments, workers, k, taken
        columns, self.source = Columns(session, arguments["pool"]), arguments["source"]
        for role in ("key", "source"):
            if arguments[role]:
                columns.require(arguments[role], role)
        find_clusterer(arguments.get("clusterer") or "gmm")
        self.training = Training(session, arguments, ignore=(arguments["key"], self.source))
        self.owned = snapshot(session, arguments["owned"]) if arguments["owned"] else None
        self.held = [table for table in (*self.training.tables, self.owned, test) if isinstance(table, Columns)]
        self._test = test
        self.encoder, self.metric = self.training.encoder, self.training.metric
        check_features(columns, self.encoder)
        session.progress("Reading the pool")
        counts = " + ".join(f"(SELECT count(*) FROM {table.relation})" for table in self.held)
        [(held_rows,)] = session.con.sql(f"SELECT {counts}").fetchall()
        self.pool = self._open_pool(columns, held_rows)
        self.pool.check_key()
        check_gaps(self.pool, self.encoder)
        if self.owned and not can_train_on(self.owned, self.pool, self.encoder):
            self.owned = None
        self.candidates = self._draw(held_rows)
        self._adopt_classes()
        self._is_kin: Array | None = None

    def _open_pool(self, columns: Columns, held_rows: int) -> Pool:
        """A sample stands in for a large join, unless the call has no method that draws, or wants every row."""
        label, key, seed = self.encoder.label.find(columns), self.arguments["key"], self.training.recipe.seed
        methods = self.arguments.get("methods") or [self.arguments.get("method") or "all"]
        if "all" not in map(str.lower, methods):
            wanted = CANDIDATES_PER_ROW * (self.k + len(self.taken)) + held_rows
            if sampled := sampled_join(self.session, columns, label, key, seed, wanted):
                return sampled
        return Pool(self.session, columns, is_labelled(label), key, seed, self.workers)

    def _draw(self, held_rows: int) -> Candidates:
        return Candidates.draw(self.pool, self.encoder, self.held, self.k + len(self.taken), held_rows, self.source)

    def _adopt_classes(self) -> None:
        """A class that only the pool has may be just what the model lacks."""
        unknown, label = self.candidates.unknown_classes, self.encoder.label
        if not unknown:
            return
        shown = ", ".join(map(repr, unknown[:10]))
        if self.candidates.rows.y.min() >= len(label.classes):
            known = ", ".join(map(repr, label.classes[:10]))
            raise DamlError(f"label {label.column!r} shares no class between pool ({shown}) and train ({known})")
        warn(f"label {label.column!r} has classes in the pool that train and validation lack: {shown}")
        self.encoder = self.encoder.with_classes(unknown)

    def focused(self) -> Setup:
        """With more candidates from the user's region of a large pool, and knowing which share the user's constants."""
        pool, drawn = self.pool, self.candidates
        if not len(drawn.rows):
            return self
        region = Region.find(pool, drawn, self.training, self.source, self.k)
        sought = []
        if region.share < SMALL_REGION:
            wanted = max(REGION_CANDIDATES * drawn.limit, CANDIDATES_PER_ROW * self.k)
            sought.append(f"{region.bounds} AND {pool.drawn(wanted / (region.share * pool.labelled_rows))}")
        # The region moves when the user's rows change, and a resumed run must still find what it took.
        if len(missing := np.setdiff1d(self.taken, drawn.keys)):
            sought.append(f"{KEY} IN (SELECT unnest({missing.tolist()}))")
        focused = copy.copy(self)
        if sought and not drawn.sample.is_whole_pool:
            self.session.progress("Reading rows like yours")
            focused.candidates = drawn.widened(pool, self.encoder, self.held, self.source, " OR ".join(sought))
        if region.constants:
            focused._is_kin = focused.candidates.meet(pool, region.constants)
        return focused

    @cached_property
    def earlier(self) -> Array:
        """The candidates that an earlier run acquired, less those since added to `train` or `owned`."""
        positions = self.candidates.positions(self.taken)
        return positions[self.candidates.available[positions] > 0]

    @cached_property
    def split(self) -> tuple[Rows, Rows]:
        """The training rows, with those owned or acquired earlier, and the validation rows that may steer."""
        train, validation = self._own_rows
        return train, hold_out(validation, self.pool.seed, 2)[0] if self._test is True else validation

    @cached_property
    def test(self) -> Rows:
        train, validation = self._own_rows
        if isinstance(self._test, Columns):
            self.encoder.require_features(self._test)
            rows = drop_overlap(train + validation, self._read_known(self._test), "test")
        else:
            rows = hold_out(validation, self.pool.seed, 2)[1]
        if not len(rows):
            raise DamlError("test has no labelled row that is not in train or validation")
        if not self.metric.is_defined(rows.y):
            raise DamlError(f"metric {self.metric.name!r} needs test rows with more than one value of the label")
        return rows

    def _read_known(self, table: Columns) -> Rows:
        rows = read_labelled(self.session, table, self.encoder)
        if rows.classes and (unknown := int((rows.y < 0).sum())):
            warn(f"{table.relation.argument}: left out {unknown:,} rows of classes that neither train nor pool has")
            return rows.take(rows.y >= 0)
        return rows

    @cached_property
    def _own_rows(self) -> tuple[Rows, Rows]:
        train, validation = (replace(rows, classes=self.candidates.rows.classes) for rows in self.training.split)
        if len(self.earlier):
            train = train + self.candidates.rows.take(self.earlier)
        if self.owned and len(owned := self._read_known(self.owned)):
            owned = not_among(owned, self.training.all_train)
            train, unseen = train + owned, drop_overlap(owned, validation)
            validation = unseen if len(unseen) else validation
        return train, validation

    def cluster(self, wanted: bool) -> Clustering:
        """Unless clusters are wanted, all rows are in one, and nothing is stored."""
        candidates, arguments = self.candidates, self.arguments
        if not (wanted or self.source) or not len(candidates.rows):
            return Clustering(None, np.zeros(len(candidates.rows), int), np.array([self.pool.rows]))
        name, count = arguments.get("clusterer"), arguments.get("clusters")
        folder = arguments.get("assignments_folder")
        return cluster_pool(self.pool, candidates, self.encoder, self.source, name or "gmm", count or 10, folder)

    def problem(self, clustering: Clustering, **switches: bool) -> tuple[Problem, Array]:
        """The problem, and for each of its candidates the position in `self.candidates`."""
        rng = np.random.default_rng([self.pool.seed, len(self.taken)])
        offered = self.candidates.offered(self.taken)
        offered = rng.permutation(offered[clustering.clusters[offered] >= 0])
        (train, validation), trained = self.split, self.training.split[0]
        unchanged = len(train) == len(trained) and train.classes == trained.classes
        problem = Problem(
            train=train,
            validation=validation,
            candidates=self.candidates.rows.take(offered),
            clusters=clustering.clusters[offered],
            cluster_sizes=clustering.sizes,
            k=self.k,
            estimator=self.training.estimator,
            metric=self.metric,
            settings=Settings(**{field.name: self.arguments[field.name] for field in fields(Settings)} | switches),
            rng=rng,
            is_uniform=self.candidates.is_uniform[offered],
            is_kin=None if self._is_kin is None else self._is_kin[offered],
            fit_start=(lambda: self.training.scored_model) if unchanged else None,
            workers=self.workers,
            progress=self.session.progress,
        )
        return problem, offered
