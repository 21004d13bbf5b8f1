"""The SQL table functions: their names, their arguments, and the module in `udfs/` that runs each."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from daml_sql import options


@dataclass(frozen=True)
class Function:
    name: str
    positional: tuple[str, ...]
    options: type
    # Whether its result is a query that does the work as it is read, so that a statement may need no copy.
    is_lazy: bool = False

    def load(self) -> ModuleType:
        """Imported on first use, which keeps `import daml_sql` light."""
        return import_module(f"daml_sql.udfs.{self.name.removeprefix('daml_')}")


FUNCTIONS = {
    function.name: function
    for function in (
        Function("acquire", ("pool", "model", "k"), options.AcquireOptions),
        Function("coreset", ("rows", "model", "k"), options.CoresetOptions),
        Function("daml_compare", ("pool", "model", "k"), options.CompareOptions),
        Function("daml_create_model", ("name",), options.ModelOptions),
        Function("daml_value", ("pool", "model"), options.PoolOptions),
        Function("daml_trace", ("pool",), options.TraceOptions),
        Function("daml_prune", ("keep",), options.PruneOptions),
        Function("daml_drop_model", ("name",), options.NoOptions),
        Function("daml_predict", ("model", "rows"), options.ModelOptions, is_lazy=True),
        Function("daml_evaluate", ("model", "rows"), options.ModelOptions),
    )
}
