"""A frozen, pretrained image network from the Hugging Face hub or a folder, with a linear head. The head is stored."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from daml_sql.errors import DamlError
from daml_sql.images import decode_image
from daml_sql.lookup import import_extra
from daml_sql.models.base import Embedding, Estimator, HeadedModel, Link, bounded, dense_embedding
from daml_sql.models.blocks import Picture
from daml_sql.models.device import choose_device
from daml_sql.models.linear import Linear, LinearModel
from daml_sql.models.torch_state import repeatable, seeded
from daml_sql.reading import Reading
from daml_sql.rows import Array, Rows
from daml_sql.workers import Workers, threads_per_fit

SETTINGS = ("backbone", "revision", "column", "shape", "C", "alpha")
# Batches have a fixed size, so that an image's features do not depend on its neighbours.
BATCH_IMAGES = {"cpu": 1, "cuda": 32}
IMAGE_CELLS = 3 * 224 * 224
REMEMBERED_IMAGES = 50_000
# The usual length of a row's features, at which the head's default penalty is mild.
NORM = 8

_loading = threading.Lock()


@lru_cache(maxsize=2)
def _pretrained(name: str, revision: str, device: str) -> tuple[Any, Any]:
    """Only data is read: safetensors, the library's own classes, and its own attention rather than a hub kernel."""
    transformers = import_extra("transformers", "backbone", "a pretrained backbone")
    source = {"revision": revision, "trust_remote_code": False}
    try:
        with seeded(0):
            network = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, attn_implementation="eager", dtype=torch.float32, **source
            )
        return transformers.AutoImageProcessor.from_pretrained(name, **source), network.to(device).eval()
    except (OSError, ValueError, ImportError) as error:
        raise DamlError(
            f"params: backbone {name!r} did not load. It must be the hub name or folder of an image model with "
            f"safetensors weights, such as 'microsoft/resnet-50': {error}"
        ) from error


@dataclass(frozen=True)
class BackboneModel(HeadedModel):
    link: Link
    backbone: Backbone
    head: LinearModel
    centre: Array
    scale: float

    def embed(self, rows: Rows) -> Embedding:
        if not len(rows):
            return dense_embedding(np.zeros((0, self.link.outputs)), np.zeros((0, len(self.head.weights) - 1)))
        rows = self.backbone.head_rows(rows, self.centre, self.scale)
        return dense_embedding(self.head.margins(rows), bounded(rows.x) / NORM)

    def dump(self) -> dict[str, Array]:
        return self.head.dump() | {"centre": self.centre, "scale": np.array(self.scale)}


class Backbone(Estimator):
    name = "cnn"
    needs_raw = True

    @property
    def reading(self) -> Reading:
        """Clustering sees thumbnails of encoded images, and the backbone sees them whole."""
        return Reading(raw=True, lists="images")

    def _fit(self, rows: Rows) -> BackboneModel:
        self.check_params(SETTINGS)
        features = self._features(rows)
        centre, scale = features.mean(axis=0), float(np.sqrt(features.var(axis=0).sum())) / NORM or 1.0
        linear = Linear({name: self.params[name] for name in ("C", "alpha") if name in self.params}, self.seed)
        head = linear._fit(self.head_rows(rows, centre, scale))
        return BackboneModel(head.link, self, head, centre, scale)

    def load(self, arrays: Mapping[str, Array]) -> BackboneModel:
        head = Linear().load(arrays)
        return BackboneModel(head.link, self, head, arrays["centre"], float(arrays["scale"]))

    def head_rows(self, rows: Rows, centre: Array, scale: float) -> Rows:
        """The rows with the backbone's features in place of the image."""
        block = self._picture(rows).block
        parts = [(self._features(rows) - centre) / scale, rows.x[:, : block.start], rows.x[:, block.stop :]]
        return replace(rows, x=np.hstack(parts), layout=(), raw=None)

    def _picture(self, rows: Rows) -> Picture:
        return Picture.find(rows.layout, self.params.get("column"), self.params.get("shape"))

    @cached_property
    def _remembered(self) -> dict[tuple[str, bytes], Array]:
        """Methods that refit meet the same images again and again."""
        return {}

    def _features(self, rows: Rows) -> Array:
        picture, device = self._picture(rows), choose_device(self.device, "torch", len(rows) * IMAGE_CELLS)
        with _loading:
            name, revision = str(self.params["backbone"]), str(self.params.get("revision", "main"))
            processor, network = _pretrained(name, revision, device)
        size = BATCH_IMAGES[device]

        def embed(start: int) -> list[Array]:
            contents = [_content(rows, picture, row) for row in range(start, min(start + size, len(rows)))]
            keys = [(device, hashlib.blake2b(content).digest()) for content in contents]
            if all(key in self._remembered for key in keys):
                return [self._remembered[key] for key in keys]
            images = [_image(content, picture) for content in contents]
            with repeatable, torch.no_grad():
                pixels = processor(images + images[:1] * (size - len(images)), return_tensors="pt")["pixel_values"]
                features = list(_pooled(network(pixel_values=pixels.to(device))).cpu().numpy()[: len(keys)].copy())
            if len(self._remembered) < REMEMBERED_IMAGES:
                self._remembered.update(zip(keys, features, strict=True))
            return features

        return np.concatenate(Workers(threads_per_fit()).map(embed, range(0, len(rows), size)))


def _content(rows: Rows, picture: Picture, row: int) -> bytes:
    """An encoded image, or RGB pixels."""
    block = picture.block
    if block.kind == "image":
        assert rows.raw is not None
        return rows.raw[block.name][row].as_py() or b""
    channels = picture.arrange(np.nan_to_num(rows.x[row, block.start : block.stop]).clip(0, 1))[0]
    rgb = channels[:3] if len(channels) > 1 else channels.repeat(3, axis=0)
    return np.rint(rgb.transpose(1, 2, 0) * 255).astype(np.uint8).tobytes()


def _image(content: bytes, picture: Picture) -> Any:
    """NULL is a black image."""
    from PIL import Image

    size = (picture.size[2], picture.size[1])
    if picture.block.kind != "image":
        return Image.frombytes("RGB", size, content)
    return decode_image(content, picture.block.name) if content else Image.new("RGB", size)


def _pooled(output: Any) -> torch.Tensor:
    """The mean over a feature map, or over a transformer's tokens. A checkpoint may lack its pooler's weights."""
    hidden = output.last_hidden_state
    return hidden.mean(dim=(2, 3)) if hidden.ndim == 4 else hidden.mean(dim=1)
