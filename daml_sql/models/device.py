"""Chooses between the CPU and a GPU."""

import json
import shutil
import warnings
from functools import cache
from importlib.util import find_spec
from typing import Literal

from daml_sql.errors import DamlError
from daml_sql.lookup import import_extra

Library = Literal["torch", "xgboost"]

# Work on fewer numbers than this is over before a GPU has started and been sent them.
GPU_CELLS = 5_000_000


def choose_device(device: str, library: Library, cells: int) -> str:
    """Resolve 'auto' for work on this many numbers. Looking for the driver first spares a slow import."""
    if device != "auto":
        return device
    return "cuda" if cells >= GPU_CELLS and shutil.which("nvidia-smi") and sees_gpu(library) else "cpu"


def head_device(device: str, cells: int) -> str | None:
    """The torch device for an embedding of this many numbers, or None to keep it in NumPy."""
    return "cuda" if choose_device(device, "torch", cells) == "cuda" and sees_gpu("torch") else None


def require_gpu(library: Library) -> None:
    if library == "torch":
        import_extra("torch", "torch", "device 'cuda'")
    if not sees_gpu(library):
        raise DamlError(
            f"device is 'cuda', but {library} finds no GPU: it needs an NVIDIA GPU, its driver, and a build of "
            f"{library} with CUDA. Use device := 'auto' or 'cpu'"
        )


@cache
def sees_gpu(library: Library) -> bool:
    if library == "torch":
        if not find_spec("torch"):
            return False
        import torch

        return torch.cuda.is_available()
    import xgboost

    # XGBoost has no call that asks. Without a GPU it warns and moves to the CPU.
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.train({"device": "cuda"}, xgboost.DMatrix([[0.0]], [0.0]), 1)
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"] != "cpu"
