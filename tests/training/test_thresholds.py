"""A threshold is chosen on held-out, calibrated scores, and travels with the model."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from gpu_blur import Scorer, UsageError, score
from gpu_blur.model import read_model_file
from gpu_blur.training import evaluate, validation
from gpu_blur.training.dataset import DatasetConfig
from gpu_blur.training.method import MethodOptions
from gpu_blur.training.train import train
from gpu_blur.training.trees import TreeMethod
from tests.support.commands import run
from tests.support.photos import blurred_jpeg, encoded, photo, write

GLOBAL = MethodOptions(features="global")


@pytest.mark.parametrize("options", [["--features=global"], ["--method=laplacian"]])
def test_every_interface_uses_a_stored_threshold_unless_given_another(archive, tmp_path, options):
    model = tmp_path / "model"
    run("train", archive, "-o", model, "--threshold=1", *options)
    assert score(archive, model=model).blurred == 0
    assert score(archive, model=model, threshold=0.5).blurred >= 12
    assert pickle.loads(pickle.dumps(Scorer(model)))(blurred_jpeg()).is_blurred is False
    assert "true" not in run("score", archive, "--model", model).stdout.replace(str(archive), "")
    assert json.loads(run("evaluate", archive, "--model", model, "--json").stdout)["recall"] == 0
    photo_path, picture = archive / "blurred/0_0.jpg", tmp_path / "map.png"
    assert "sharp" in run("explain", photo_path, "--model", model, "-o", picture).stdout


def test_no_threshold_is_chosen_on_the_training_images(tmp_path):
    """The labels are random, and the trees learn them by heart."""
    rng, whole = np.random.default_rng(0), photo().convert("L")
    for number in range(200):
        left, top = rng.integers(400, size=2).tolist()
        crop = encoded(whole.crop((left, top, left + 64, top + 64)))
        write(tmp_path / "data" / ("blurred" if number % 2 else "sharp") / f"{number}.jpg", crop)
    train(tmp_path / "data", model := tmp_path / "model", GLOBAL, recall=0.9)
    on_training = evaluate.evaluate_model([tmp_path / "data"], model, DatasetConfig())
    assert np.mean((on_training.scores > 0.5) == on_training.is_blurred) > 0.95
    # Unseen images need a far lower threshold for that recall than the training images do.
    assert read_model_file(model).threshold(None) < 0.2

    done = run("evaluate", tmp_path / "data", "--model", model, "--precision=0.95")
    assert "No image is held out" in done.stdout and "--threshold" not in done.stdout
    assert "was trained on" in done.stderr


def test_evaluate_chooses_on_the_images_that_the_model_has_not_seen(archive, tmp_path):
    train(archive, model := tmp_path / "model", GLOBAL)
    write(archive / "sharp/new_but_blurred.jpg", blurred_jpeg() + b"1")
    write(archive / "blurred/new.jpg", blurred_jpeg() + b"2")
    report = json.loads(run("evaluate", archive, "--model", model, "--recall=1", "--json").stdout)
    assert (report["n"], report["trained_on"]) == (26, 24)
    assert report["threshold_for_recall"]["precision"] == 0.5


def test_cross_validation_scores_with_the_calibrated_model(archive, monkeypatch):
    monkeypatch.setattr(TreeMethod, "calibrate", lambda _, model, *__: replace(model, slope=0))
    splits = evaluate.cross_validate([archive], GLOBAL, DatasetConfig(), 4)
    assert set(validation.concatenate(splits).scores) == {0.5}


def test_only_one_way_to_a_threshold_is_taken(archive, tmp_path):
    with pytest.raises(UsageError, match="only one"):
        train(archive, tmp_path / "model", threshold=0.4, precision=0.9)
