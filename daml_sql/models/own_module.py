"""The user's own torch module. Every fit trains a copy, starting from the weights it was registered with."""

import copy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from daml_sql.errors import DamlError
from daml_sql.models.base import Link
from daml_sql.models.blocks import Picture, image_size
from daml_sql.models.network import Network, Neural, filled
from daml_sql.reading import Reading
from daml_sql.rows import Block

PROBE_ROWS = 3


class Shaped(nn.Module):
    """A lone sequence or image keeps its shape. Any other features come as one row of numbers."""

    def __init__(self, layout: tuple[Block, ...]) -> None:
        super().__init__()
        self.shape = layout[0].shape if len(layout) == 1 else ()
        self.picture = Picture.find(layout) if len(self.shape) > 2 else None

    def forward(self, x: Tensor) -> Tensor:
        x = filled(x)
        return self.picture.arrange(x).contiguous() if self.picture else x.reshape(len(x), *self.shape or [-1])


@dataclass(frozen=True)
class OwnModule(Neural):
    module: nn.Module = field(kw_only=True)
    name: str = field(kw_only=True)  # type: ignore[misc]

    defaults = Neural.defaults | {"lr": 0.003, "image_size": None}

    @property
    def reading(self) -> Reading:
        return Reading(lists="nested", image_size=image_size(self.params))

    def build(self, layout: tuple[Block, ...], link: Link) -> Network:
        shaped, module = Shaped(layout), copy.deepcopy(self.module).to("cpu", torch.float32).eval()
        if link.classes and isinstance(module, nn.Sequential) and isinstance(module[-1], nn.Sigmoid | nn.Softmax):
            module[-1] = nn.Identity()
        probe = shaped(torch.randn(PROBE_ROWS, layout[-1].stop))
        try:
            output = module(probe).reshape(PROBE_ROWS, -1)
        except Exception as error:
            features = ", ".join(block.name for block in layout[:30])
            raise DamlError(
                f"the {self.name} module must take a tensor of shape (rows, {', '.join(map(str, probe.shape[1:]))}), "
                f"made of {features}, and return one tensor: {error}"
            ) from error
        if output.shape[1] not in (link.outputs, link.classes):
            needed = {0: "1 for regression", 2: "1 or 2 for two classes"}.get(link.classes, f"{link.classes}")
            raise DamlError(f"the {self.name} module gives {output.shape[1]} outputs a row; the label needs {needed}")
        body = nn.Sequential(module)
        head = _behead(body, probe, output)
        return Network(body.insert(0, shaped), head, link)


def _behead(module: nn.Module, probe: Tensor, output: Tensor) -> nn.Module:
    """Take out the linear layer that gives the output. With none, the output itself serves as the embedding."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    for name, layer in reversed(layers):
        if layer.out_features != output.shape[1]:
            continue
        module.set_submodule(name, nn.Identity())
        try:
            if torch.allclose(layer(module(probe).reshape(PROBE_ROWS, -1)), output, atol=1e-6):
                return layer
        except (RuntimeError, AttributeError):
            pass  # later code needs this layer, so it is not the last
        module.set_submodule(name, layer)
    return nn.Identity()
