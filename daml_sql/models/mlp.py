"""A multilayer perceptron."""

from itertools import pairwise

from torch import Tensor, nn

from daml_sql.models.base import Link
from daml_sql.models.network import Network, Neural, filled
from daml_sql.rows import Block


class Layers(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        x = filled(x)
        for layer in self:
            x = layer(x).relu()
        return x


class Mlp(Neural):
    name = "mlp"
    defaults = Neural.defaults | {"hidden_size": [64, 32]}

    def build(self, layout: tuple[Block, ...], link: Link) -> Network:
        sizes = [layout[-1].stop, *self.count("hidden_size")]
        return Network(Layers(nn.Linear(*pair) for pair in pairwise(sizes)), nn.Linear(sizes[-1], link.outputs), link)
