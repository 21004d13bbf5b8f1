"""What the torch estimators share: one training loop, and the last hidden layer as the embedding."""

from __future__ import annotations

import copy
import json
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from math import ceil, cos, pi
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from daml_sql.errors import DamlError
from daml_sql.models.base import Embedding, Estimator, HeadedModel, Link, dense_embedding
from daml_sql.models.device import choose_device
from daml_sql.models.torch_state import generator_state, repeatable, seeded
from daml_sql.rows import Array, Block, Rows
from daml_sql.workers import Workers, threads_per_fit

# Unless `batch_size` is given, batches grow with the data, so that a small table gets enough steps and a large one
# not too many.
STEPS_PER_EPOCH = 8
BATCH_ROWS = (4, 128)
WARM_UP = 0.1
CHUNK_CELLS = 400_000
NORM_ROWS = 256


class Network(nn.Module):
    """From `Rows.x`, with its NaNs, to the last hidden layer and the margins."""

    def __init__(self, body: nn.Module, head: nn.Module, link: Link) -> None:
        super().__init__()
        self.body, self.head, self.link = body, head, link

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.body(x).reshape(len(x), -1)
        margins = self.head(hidden)
        return hidden, margins[:, 1:] - margins[:, :1] if margins.shape[1] == self.link.classes == 2 else margins


def filled(x: Tensor) -> Tensor:
    """As `bounded`."""
    return x.nan_to_num().clamp(-5, 5)


@dataclass(frozen=True)
class NetworkModel(HeadedModel):
    link: Link
    network: Network  # on the CPU
    layout: tuple[Block, ...]
    device: str
    # The hidden layer's mean, and a row's usual distance from it: online steps then suit any network.
    centre: Array
    norm: float = 1.0

    def margins(self, rows: Rows) -> Array:
        return self.run(rows)[1]

    def embed(self, rows: Rows) -> Embedding:
        hidden, margins = self.run(rows)
        return dense_embedding(margins, (hidden - self.centre) / self.norm)

    def run(self, rows: Rows) -> tuple[Array, Array]:
        device = choose_device(self.device, "torch", rows.x.size)
        network, step = self._on_gpu if device == "cuda" else self.network, max(1, CHUNK_CELLS // rows.x.shape[1])

        def run(start: int) -> list[Array]:
            with repeatable, torch.no_grad():
                return [part.cpu().numpy() for part in network(torch.tensor(rows.x[start : start + step]).to(device))]

        starts = range(0, len(rows), step)
        threads = threads_per_fit() if len(starts) > 1 and device == "cpu" else 1
        nothing = [np.zeros((0, width), np.float32) for width in (len(self.centre), self.link.outputs)]
        hidden, margins = map(np.concatenate, zip(*(Workers(threads).map(run, starts) or [nothing]), strict=True))
        return hidden, margins

    @cached_property
    def _on_gpu(self) -> Network:
        return copy.deepcopy(self.network).to("cuda")

    def dump(self) -> dict[str, Array]:
        return {
            "link": self.link.dump(),
            "layout": np.array(json.dumps([astuple(block) for block in self.layout])),
            "centre": self.centre,
            "norm": np.array(self.norm),
        } | {f"network.{name}": weights.numpy() for name, weights in self.network.state_dict().items()}


class Neural(Estimator):
    """AdamW with a warm-up and a cosine decay. A subclass supplies the layers."""

    defaults: ClassVar[dict[str, Any]] = {"epochs": 20, "lr": 0.01, "weight_decay": 0.1, "batch_size": None}
    # Recurrent layers need their gradients clipped, or one large step can undo a fit.
    largest_gradient: ClassVar[float | None] = None

    @abstractmethod
    def build(self, layout: tuple[Block, ...], link: Link) -> Network: ...

    def _fit(self, rows: Rows) -> NetworkModel:
        self.check_params(self.defaults)
        link, device = Link.fit(rows), choose_device(self.device, "torch", rows.x.size * self.count("epochs"))
        layout = rows.layout or (Block("x", "list", 0, rows.x.shape[1], (rows.x.shape[1],)),)
        with repeatable, torch.enable_grad():
            with seeded(self.seed, device):
                network, x = self.build(layout, link).to(device).train(), torch.tensor(rows.x).to(device)
                before = generator_state(device)
                network(x[:2])
                draws = not torch.equal(before, generator_state(device))
            # Only a network that draws as it runs, as dropout does, has to keep the generator to itself.
            with seeded(self.seed, device) if draws else nullcontext():
                self._train(network, x, rows)
        model = NetworkModel(link, network.cpu().eval(), layout, self.device, np.zeros(0))
        hidden, margins = model.run(rows.take(np.arange(0, len(rows), ceil(len(rows) / NORM_ROWS))))
        if not np.isfinite(margins).all():
            raise DamlError(f"the {self.name} estimator diverged; lower lr in params")
        return replace(model, centre=hidden.mean(axis=0), norm=float(np.sqrt(hidden.var(axis=0).sum())) or 1.0)

    def _train(self, network: Network, x: Tensor, rows: Rows) -> None:
        y, weights = (
            torch.tensor(values, dtype=torch.float32, device=x.device)
            for values in (network.link.targets(rows.y), rows.weights / rows.weights.mean())
        )
        size = self.count("batch_size") or np.clip(len(x) / STEPS_PER_EPOCH, *BATCH_ROWS)
        # Batch normalisation cannot take a batch of one row.
        batches, rng = max(1, min(round(len(x) / size), len(x) // 2)), np.random.default_rng(self.seed)
        steps, rate = self.count("epochs") * batches, self.setting("lr")
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        optimiser = torch.optim.AdamW(trained, rate, weight_decay=self.setting("weight_decay"), fused=True)
        for epoch in range(self.count("epochs")):
            order = torch.tensor(rng.permutation(len(x)), device=x.device)
            for step, batch in enumerate(order.tensor_split(batches), epoch * batches):
                share = (step + 0.5) / steps
                optimiser.param_groups[0]["lr"] = rate * min(share / WARM_UP, 1) * (1 + cos(pi * share)) / 2
                optimiser.zero_grad()
                (_losses(network(x[batch])[1], y[batch], rows.classes) @ weights[batch] / len(batch)).backward()
                if self.largest_gradient:
                    nn.utils.clip_grad_norm_(trained, self.largest_gradient, foreach=True)
                optimiser.step()
        optimiser.zero_grad()

    def load(self, arrays: Mapping[str, Array]) -> NetworkModel:
        link, blocks = Link.load(arrays["link"]), json.loads(str(arrays["layout"]))
        layout = tuple(Block(name, kind, start, stop, tuple(shape)) for name, kind, start, stop, shape in blocks)
        with seeded(self.seed):
            network = self.build(layout, link).eval()
        prefix = "network."
        state = {name.removeprefix(prefix): torch.tensor(arrays[name]) for name in arrays if name.startswith(prefix)}
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise DamlError(f"the stored weights are not those of the {self.name} estimator: {error}") from error
        return NetworkModel(link, network, layout, self.device, arrays["centre"], float(arrays["norm"]))

    def setting(self, name: str) -> Any:
        return self.params.get(name, self.defaults[name])

    def count(self, name: str) -> Any:
        """A setting that is a positive whole number, or a list of them where its default is one."""
        value, default = self.setting(name), self.defaults[name]
        values = value if isinstance(value, list) and isinstance(default, list) else [value]
        if value is not default and not (values and all(type(each) is int and each > 0 for each in values)):
            raise DamlError(f"params: {name} takes whole numbers above 0, not {value!r}")
        return values if isinstance(default, list) else value


def _losses(margins: Tensor, y: Tensor, classes: int) -> Tensor:
    if classes > 2:
        return functional.cross_entropy(margins, y.long(), reduction="none")
    loss = functional.binary_cross_entropy_with_logits if classes else functional.mse_loss
    return loss(margins[:, 0], y, reduction="none")


class Beside(nn.Module):
    """Reads one block with `reader`, and passes its output through a hidden layer along with the other features."""

    def __init__(self, layout: tuple[Block, ...], block: Block, reader: nn.Module, read: int, hidden: int) -> None:
        super().__init__()
        self.block, self.reader = block, reader
        self.hidden = nn.Linear(read + layout[-1].stop - block.stop + block.start, hidden)

    def forward(self, x: Tensor) -> Tensor:
        start, stop = self.block.start, self.block.stop
        parts = [self.reader(x[:, start:stop]), filled(x[:, :start]), filled(x[:, stop:])]
        return self.hidden(torch.cat(parts, dim=1)).relu()
