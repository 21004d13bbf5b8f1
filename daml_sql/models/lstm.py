"""An LSTM over a list column. A nested list holds steps, each a list of channels."""

from math import prod

import torch
from torch import Tensor, nn

from daml_sql.models.base import Link
from daml_sql.models.blocks import find_block
from daml_sql.models.network import Beside, Network, Neural, filled
from daml_sql.reading import Reading
from daml_sql.rows import Block


class LastStep(nn.Module):
    """The state after each sequence's last value, so that padding counts for nothing."""

    def __init__(self, channels: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, hidden, layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        steps = x.reshape(len(x), -1, self.lstm.input_size)
        last = (~steps.isnan().all(dim=2) * torch.arange(steps.shape[1], device=x.device)).amax(dim=1)
        return self.lstm(filled(steps))[0][torch.arange(len(x), device=x.device), last]


class Lstm(Neural):
    name = "lstm"
    defaults = Neural.defaults | {"lr": 0.02, "hidden_size": 32, "num_layers": 1, "column": None}
    largest_gradient = 1.0

    @property
    def reading(self) -> Reading:
        return Reading(lists="sequences")

    def build(self, layout: tuple[Block, ...], link: Link) -> Network:
        block = find_block(layout, self.setting("column"), "lstm needs one column that is a list of numbers")
        hidden = self.count("hidden_size")
        reader = LastStep(prod(block.shape[1:]), hidden, self.count("num_layers"))
        return Network(Beside(layout, block, reader, hidden, hidden), nn.Linear(hidden, link.outputs), link)
