"""A small convolutional network over an image column."""

from itertools import pairwise

from torch import Tensor, nn

from daml_sql.models.base import Link
from daml_sql.models.blocks import Picture, image_size
from daml_sql.models.network import Beside, Network, Neural, filled
from daml_sql.reading import Reading
from daml_sql.rows import Block

# Larger images are pooled down to a grid of this side, so that the hidden layer stays small.
GRID = 8


class Convolutions(nn.Module):
    """Each layer halves the image's sides."""

    def __init__(self, picture: Picture, channels: list[int]) -> None:
        super().__init__()
        self.picture, (first, *sides) = picture, picture.size
        self.layers = nn.Sequential()
        for number, pair in enumerate(pairwise([first, *channels])):
            kernel = 3 if number else 5
            self.layers.extend([nn.Conv2d(*pair, kernel, stride=2, padding=kernel // 2), nn.ReLU()])
            sides = [-(-side // 2) for side in sides]
        pool = [-(-side // GRID) for side in sides]
        if max(pool) > 1:
            self.layers.append(nn.AvgPool2d((pool[0], pool[1]), ceil_mode=True))
        self.width = channels[-1] * -(-sides[0] // pool[0]) * -(-sides[1] // pool[1])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.picture.arrange(filled(x * 4 - 2))).flatten(1)


class Cnn(Neural):
    name = "cnn"
    defaults = Neural.defaults | {"epochs": 12, "channels": [8, 16], "hidden_size": 64}
    defaults |= {"column": None, "shape": None, "image_size": None, "backbone": None}

    @property
    def reading(self) -> Reading:
        return Reading(lists="images", image_size=image_size(self.params))

    def build(self, layout: tuple[Block, ...], link: Link) -> Network:
        picture, hidden = Picture.find(layout, self.setting("column"), self.setting("shape")), self.count("hidden_size")
        reader = Convolutions(picture, self.count("channels"))
        body = Beside(layout, picture.block, reader, reader.width, hidden)
        return Network(body, nn.Linear(hidden, link.outputs), link)
