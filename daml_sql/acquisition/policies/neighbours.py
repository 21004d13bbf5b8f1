"""`nn`: the rows closest to the training rows."""

from sklearn.neighbors import KDTree

from daml_sql.acquisition.geometry import Projection
from daml_sql.acquisition.policies.uniform import Uniform
from daml_sql.acquisition.problem import Problem


class Neighbours(Uniform):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        project = Projection.fit(problem.candidates.x)
        distances, _ = KDTree(project(problem.train.x)).query(project(problem.candidates.x))
        self._waiting = distances[:, 0].argsort(kind="stable")
