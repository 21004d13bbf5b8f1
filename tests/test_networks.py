"""Sequences, images and backbones."""

import io

import numpy as np
import pandas as pd
import pytest
from estimator_cases import make_tables, tiny_backbone
from planted import column, create, one

from daml_sql import DamlError
from daml_sql.models.blocks import Picture

torch = pytest.importorskip("torch")
Image = pytest.importorskip("PIL.Image")


def train(con, estimator, params=None):
    model = con.create_model("m", train="train", validation="val", label="y", estimator=estimator, params=params or {})
    return model.select("score").fetchall()[0][0]


def sequences(rows, seed):
    """Of 2 to 6 steps. The label is the last step's first channel, and the second channel is huge noise."""
    rng = np.random.default_rng(seed)
    steps = [rng.normal(size=(rng.integers(2, 7), 2)) * [1, 1e6] for _ in range(rows)]
    return pd.DataFrame({"steps": [each.tolist() for each in steps], "y": [each[-1, 0] for each in steps]})


def stripes(rows, seed, form):
    """8 x 8 colour images, with a bright row or a bright column."""
    rng = np.random.default_rng(seed)
    images, y = rng.integers(0, 60, (rows, 8, 8, 3), dtype=np.uint8), rng.integers(0, 2, rows)
    for image, upright in zip(images, y, strict=True):
        (image.swapaxes(0, 1) if upright else image)[rng.integers(8)] = 255
    return pd.DataFrame({"image": [form(image) for image in images], "y": y})


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_lstm_reads_nested_lists_as_steps_of_any_number(con):
    create(con, train=sequences(300, 1), val=sequences(100, 2))
    assert train(con, "lstm") < 0.25
    with pytest.raises(DamlError, match=r"inner lists of shape \[2\]"):
        con.sql("FROM daml_predict('m', (SELECT [[1.0, 2.0, 3.0]] AS steps))")
    con.execute("INSERT INTO train VALUES ([[1, 2, 3]], 0)")
    with pytest.raises(DamlError, match="inner lists of 2 to 3 values"):
        train(con, "lstm")


@pytest.mark.parametrize(
    ("form", "params"),
    [
        (lambda image: image.tolist(), {}),
        (lambda image: image.transpose(2, 0, 1).tolist(), {}),
        (lambda image: image.ravel(), {}),
        (lambda image: image.transpose(2, 0, 1).ravel() / 255, {"shape": [3, 8, 8]}),
        (png, {"image_size": 8}),
    ],
)
def test_every_form_of_an_image_reaches_the_network_alike(con, monkeypatch, form, params):
    create(con, train=stripes(100, 1, form), val=stripes(50, 2, form))
    assert train(con, "cnn", params | {"epochs": 6}) > 0.95
    seen, arrange = [], Picture.arrange
    monkeypatch.setattr(Picture, "arrange", lambda *given: seen.append(arrange(*given)) or seen[-1])
    con.sql("FROM daml_predict('m', (FROM val LIMIT 1))")
    expected = stripes(50, 2, lambda image: image.transpose(2, 0, 1) / 255)["image"][0]
    assert (seen[-1][0].numpy() + 2) / 4 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("pretrained", [False, True])
def test_encoded_images_may_be_null_or_of_any_size_but_not_broken(con, pretrained, tmp_path_factory):
    create(con, train=stripes(30, 1, png), val=stripes(20, 2, png), pool=stripes(40, 3, png))
    con.execute("INSERT INTO pool VALUES (NULL, 0), (?, 1)", [png(np.zeros((50, 20), np.uint8))])
    train(con, "cnn", {"backbone": tiny_backbone(tmp_path_factory.getbasetemp())} if pretrained else {"epochs": 1})
    assert one(con, "SELECT count(*), count(image) FROM acquire(pool, 'm', 42, method := 'random')") == (42, 41)
    with pytest.raises(DamlError, match="column 'image' holds a value that is not a whole PNG"):
        con.sql("FROM daml_predict('m', (SELECT 'text'::BLOB AS image))")
    with pytest.raises(DamlError, match="for cnn, images"):
        train(con, "mlp")


def test_a_backbone_must_have_safetensors(con, tmp_path, tmp_path_factory):
    from shutil import copytree

    folder = copytree(tiny_backbone(tmp_path_factory.getbasetemp()), tmp_path / "pickled")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    create(con, train=stripes(10, 1, png), val=stripes(10, 2, png))
    with pytest.raises(DamlError, match="safetensors weights"):
        train(con, "cnn", {"backbone": str(folder)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("estimator := 'lstm', exclude := ['values']", "lstm needs one column that is a list"),
        ("estimator := 'lstm', params := {'column': 'x'}", "name one of 'values'"),
        ("estimator := 'cnn', params := {'shape': [5, 5]}", "has 16 values a row"),
        ("estimator := 'cnn', params := {'image_size': 9999}", "image_size must be"),
        ("estimator := 'mlp', params := {'epochs': 0}", "epochs takes whole numbers"),
        ("estimator := 'mlp', params := {'layers': 2}", "no setting 'layers'"),
        ("estimator := 'mlp', params := {'lr': 1e30, 'epochs': 1}", "diverged"),
        ("estimator := 'svm', params := {'kernel': 'precomputed'}", "kernel must be one of"),
    ],
)
def test_a_mistake_is_named(con, options, message):
    make_tables(con, 0)
    with pytest.raises(DamlError, match=message):
        con.execute(f"CALL daml_create_model('m', train := train, label := 'y', {options})")


def test_torch_is_left_as_it_was_and_its_thread_count_changes_nothing(con):
    create(con, train=stripes(100, 1, np.ravel), val=stripes(50, 2, np.ravel))
    threads, predictions = torch.get_num_threads(), []
    for count in (2, 1):
        torch.set_num_threads(count)
        generator = torch.get_rng_state()
        train(con, "cnn", {"epochs": 2})
        predictions.append(column(con, "SELECT daml_probability FROM daml_predict('m', val)"))
        assert torch.get_num_threads() == count
        assert torch.equal(torch.get_rng_state(), generator)
    torch.set_num_threads(threads)
    assert predictions[0] == predictions[1]
