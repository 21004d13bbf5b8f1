"""The default method, which depends on the kind of model that the rows are for."""

from abc import ABC

from daml_sql.coresets.base import Method
from daml_sql.coresets.calibrated import Balanced, Calibrated
from daml_sql.coresets.guided import Guided
from daml_sql.models.base import Estimator


class Auto(Method, ABC):
    @classmethod
    def for_estimator(cls, estimator: Estimator) -> type[Method]:
        return {"xgboost": Guided, "linear": Calibrated}.get(estimator.name, Balanced)
