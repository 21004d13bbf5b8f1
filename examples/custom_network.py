"""Choose training images for your own torch module: here a small VGG, on scikit-learn's 8 x 8 digits."""

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn

import daml_sql


class SmallVgg(nn.Module):
    """Takes (rows, channels, height, width), and gives a logit for each class."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(*_block(1, 8), *_block(8, 16), nn.Flatten())
        # Online updates move this last linear layer.
        self.classifier = nn.Linear(16 * 2 * 2, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(images))


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    digits = pd.DataFrame({"image": images.reshape(-1, 8, 8, 1).tolist(), "digit": labels})
    digits["place"] = np.random.default_rng(0).permutation(len(digits))
    parts = {"train": (0, 60), "val": (60, 360), "test": (360, 760), "pool": (760, len(digits))}
    torch.manual_seed(0)
    with daml_sql.connect() as con:
        con.register("digits", digits)
        for name, bounds in parts.items():
            con.execute(
                f"CREATE TABLE {name} AS SELECT image, digit FROM digits WHERE ? <= place AND place < ?", bounds
            )
        con.register_estimator("vgg", SmallVgg(classes=10))
        con.execute("""
            CALL daml_create_model('reader', estimator := 'vgg', train := train, validation := val, label := 'digit')
        """)
        con.execute(
            "CREATE TABLE bought AS FROM acquire(pool, 'reader', 200, method := 'ias_ams', save_as := 'better')"
        )
        for model in ("reader", "better"):
            [(accuracy,)] = con.evaluate(model, "test").filter("metric = 'accuracy'").select("value").fetchall()
            print(f"{model}: accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
