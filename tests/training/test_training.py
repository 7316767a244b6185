import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, huber

from gpu_blur import Scorer, UsageError
from gpu_blur.engine.pool import Pool
from gpu_blur.model.encoder import Encoder
from gpu_blur.training import encoder, validation
from gpu_blur.training.calibration import fit_calibration
from gpu_blur.training.dataset import DatasetConfig, share_out_variants
from gpu_blur.training.method import MethodOptions
from gpu_blur.training.methods import build_method
from gpu_blur.training.train import train
from tests.support.commands import run
from tests.support.photos import blurred, encoded, photo, write


def test_sharp_images_alone_train_a_model_and_features_are_cached(labelled, tmp_path, monkeypatch):
    options, config = (
        MethodOptions(from_scratch=True),
        DatasetConfig(variants=600, cache=tmp_path / "cache"),
    )
    train(labelled / "sharp", tmp_path / "first", options, config)
    unseen = [photo(name) for name in ("coins.png", "grass.png")]
    verdicts = Scorer(tmp_path / "first")(unseen + [blurred(image) for image in unseen])
    assert [verdict.is_blurred for verdict in verdicts] == [False, False, True, True]

    monkeypatch.setattr(Pool, "run", lambda *_: pytest.fail("the features were made again"))
    train(labelled / "sharp", tmp_path / "second", options, config)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_few_dozen_labels_teach_a_new_domain(tmp_path, scorer):
    """Under this microscope even a sharp picture is soft, so the default model is wrong."""
    slide, rng = (
        photo("ihc.png").resize((2048, 2048), Image.Resampling.BICUBIC),
        np.random.default_rng(0),
    )

    def fields(count, columns):
        for number in range(count):
            left, top = int(rng.integers(*columns)), int(rng.integers(1750))
            yield blurred(slide.crop((left, top, left + 256, top + 256)), 6 if number % 2 else 1.5)

    for number, image in enumerate(fields(36, (0, 750))):
        write(
            tmp_path / "data" / ("blurred" if number % 2 else "sharp") / f"{number}.png",
            encoded(image, "PNG"),
        )
    train(tmp_path / "data", tmp_path / "model", config=DatasetConfig(variants=500))
    unseen, truth = list(fields(40, (1024, 1750))), np.arange(40) % 2 == 1
    default, own = (
        np.mean([v.is_blurred for v in s(unseen)] == truth)
        for s in (scorer, Scorer(tmp_path / "model"))
    )
    assert default < 0.7 and own >= 0.95


@pytest.mark.parametrize("features", ["global", "lbp-global", "grid", "lbp-grid"])
def test_the_papers_sets_train_and_score(labelled, tmp_path, features):
    train(labelled, tmp_path / "model", MethodOptions(features=features, grid=3))
    verdicts = Scorer(tmp_path / "model")([photo("coins.png"), blurred(photo("coins.png"))])
    assert [verdict.is_blurred for verdict in verdicts] == [False, True]


def test_train_does_not_overwrite_a_photo(archive):
    with pytest.raises(UsageError, match="not overwritten"):
        train(archive, archive / "sharp/0_0.jpg")


def test_train_replaces_a_model_only_when_asked(labelled, tmp_path):
    path = tmp_path / "model"
    train(labelled, path, MethodOptions("laplacian"))
    before = path.read_bytes()
    command = ["train", labelled, "-o", path, "--method", "laplacian-fitted"]
    assert "--overwrite" in run(*command, status=2).stderr and path.read_bytes() == before
    run(*command, "--overwrite")
    assert path.read_bytes() != before


def test_variants_do_not_round_to_none_among_many_photos(labelled):
    counts = share_out_variants(6000, 50_000, 20_000)
    assert 50_000 * counts.sharp + 20_000 * counts.blurred == pytest.approx(6000, rel=0.05)
    photos = len(list(labelled.rglob("*.jpg")))
    config = DatasetConfig(variants=photos // 3)
    examples = config.load_examples([labelled], build_method(MethodOptions()))
    assert 0 < (~examples.is_original).sum() < photos


def test_evaluate(archive, tmp_path):
    write(archive / "sharp/bad.jpg", b"junk")
    shutil.copy(archive / "blurred/0_0.jpg", archive / "sharp/mislabelled.jpg")
    done = run(
        "evaluate",
        archive,
        "--json",
        "--recall",
        "1",
        "--plot",
        tmp_path / "plot.png",
        "--errors",
        tmp_path / "errors.csv",
    )
    (wrong,) = csv.DictReader((tmp_path / "errors.csv").read_text().splitlines())
    assert (wrong["path"], wrong["label"]) == (str(archive / "sharp/mislabelled.jpg"), "sharp")
    assert float(wrong["blur_score"]) > 0.5
    run(
        "evaluate",
        tmp_path / "errors.csv",
        "--errors",
        tmp_path / "errors.csv",
        "--overwrite",
        status=2,
    )
    report = json.loads(done.stdout)
    assert (report["n"], report["accuracy"], report["confusion"]["sharp_flagged"]) == (
        25,
        24 / 25,
        1,
    )
    assert report["balanced_accuracy"] == pytest.approx((1 + 12 / 13) / 2)
    assert report["folders"][str(archive / "sharp")]["errors"] == 1
    assert report["threshold_for_recall"]["recall"] == 1
    assert (
        "bad.jpg (unreadable" in done.stderr
        and f"blurred       12  {archive}/blurred" in done.stderr
    )
    assert Image.open(tmp_path / "plot.png").width > 1000
    assert "needs both classes" in run("evaluate", archive / "blurred").stdout
    validated = json.loads(
        run("evaluate", archive, "--cross-validate", "--features", "global", "--json").stdout
    )
    assert (validated["n"], validated["splits"]) == (25, 25) and validated["accuracy"] > 0.8


@pytest.mark.parametrize("group_by", [None, "scene"])
def test_no_variant_copy_or_scene_crosses_a_split(archive, group_by):
    shutil.copy(archive / "sharp/1_0.jpg", archive / "sharp/copy.jpg")
    config = DatasetConfig(variants=40, group_by=group_by)
    examples, held_out = config.load_examples([archive], build_method(MethodOptions())), []
    assert (~examples.is_original).sum() > 20
    for training, unseen in validation.train_validation_splits(examples, config, 4):
        sides = [training.source_photos(), unseen.source_photos()]
        assert unseen.is_original.all() and len(set(unseen.is_blurred)) == 2
        assert not {p.content_hash for p in sides[0]} & {p.content_hash for p in sides[1]}
        scenes = [{p.path.rpartition("/")[2].split("_")[0] for p in side} for side in sides]
        assert bool(scenes[0] & scenes[1]) == (group_by is None)
        held_out += [p.path for p in sides[1]]
    assert sorted(held_out) == sorted(p.path for p in examples.photos)


def test_calibration_undoes_overconfidence_and_bias():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 2, 20_000)
    truth = rng.random(20_000) < expit(log_odds)
    found = fit_calibration(expit(2 * log_odds - 1), truth, np.ones(20_000), 20_000)
    assert found == pytest.approx((0.5, 0.5), abs=0.05)


def test_the_encoders_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    cells, lags, targets = rng.normal(1, 2, (5, 6, 9)), rng.normal(size=(5, 4)), rng.random((5, 3))
    targets[0, 1:] = np.nan
    network = Encoder(*(array.astype(float) for array in encoder.initial_encoder(cells, lags, rng)))

    def loss():
        outputs = network.ready_for(np).activations(cells, lags, np).outputs
        smoothed = targets * [0.99, 1, 1] + [0.005, 0, 0]
        losses = np.logaddexp(0, outputs) - smoothed * outputs
        losses[:, 1] = huber(0.15, (outputs - targets)[:, 1]) / 0.15
        return np.nansum(losses * [1, 0.5, 0.5]) / len(cells)

    slopes = encoder.gradients(network, cells, lags, targets)
    for array, slope in zip(network[encoder.FROZEN_ARRAYS :], slopes, strict=True):
        step, before = 1e-7 * rng.normal(size=array.shape), loss()
        array += step
        assert loss() - before == pytest.approx((slope * step).sum(), rel=1e-3, abs=1e-14)
