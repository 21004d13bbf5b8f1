"""Keeps calls on several threads from importing one library at once.

Libraries are imported when first needed. Two threads that enter a cycle of imports from different ends, as
scikit-learn has many, get half-made modules, and the process stays broken.
"""

import threading
from importlib import import_module

_LIBRARIES = (
    "pandas",
    "numba",
    "scipy.optimize",
    "sqlglot.dialects.duckdb",
    "sklearn.cluster",
    "sklearn.ensemble",
    "sklearn.feature_extraction.text",
    "sklearn.linear_model",
    "sklearn.mixture",
    "sklearn.neighbors",
    "sklearn.neural_network",
    "sklearn.svm",
    "xgboost",
)

_turn = threading.Lock()


def import_ahead_of_threads() -> None:
    """A program with one thread goes on importing only what its calls need."""
    if any(_may_call(thread) for thread in threading.enumerate() if thread is not threading.main_thread()):
        with _turn:
            for library in _LIBRARIES:
                import_module(library)


def _may_call(thread: threading.Thread) -> bool:
    return thread is threading.current_thread() or not thread.daemon
