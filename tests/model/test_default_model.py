import numpy as np
import pytest
import xgboost
from PIL import Image

from bench import changes
from gpu_blur import Scorer, UsageError
from gpu_blur.features import multiscale
from gpu_blur.features.layout import BLEND_FROM, HALVE_FROM
from gpu_blur.model import load_model, read_model_file
from gpu_blur.training.synthesis import kernels
from gpu_blur.training.synthesis.optics import blur
from tests.support.photos import NAMES, blurred, photo, write


def test_real_photos(scorer):
    assert [scorer(photo(name)).is_blurred for name in NAMES] == [False] * len(NAMES)
    assert scorer(photo("clock_motion.png")).is_blurred is True


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(3))
def test_adding_blur_in_any_direction_raises_the_score(scorer, name, seed):
    rng, sharp = np.random.default_rng([seed, len(name)]), np.asarray(photo(name).convert("L"))
    angles = rng.uniform(0, np.pi) + np.arange(8) * np.pi / 8
    spreads = [kernels.line(rng.uniform(9, 40), angle) for angle in angles]
    spreads += [kernels.realistic(family, rng.uniform(2.5, 8), rng) for family in kernels.FAMILIES]
    scores = [verdict.blur_score for verdict in scorer([blur(sharp, kernel) for kernel in spreads])]
    assert min(scores) > max(scorer(sharp).blur_score, 0.5)


@pytest.mark.parametrize("name", list(changes.DISTRACTIONS))
def test_crisp_things_change_no_verdict(scorer, name):
    rng, add = np.random.default_rng(0), changes.DISTRACTIONS[name]
    for size, sharp in enumerate(["astronaut.png", "coffee.png"], 5):
        tiles = np.pad(photo(sharp).convert("L"), [(0, 960), (0, 1280)], "symmetric")[:960, :1280]
        for pixels in (
            tiles,
            blur(tiles, kernels.shake(size, rng)),
            blur(tiles, kernels.disc(2 * size)),
        ):
            verdict = scorer(changes.saved(add(Image.fromarray(pixels), rng)))
            assert verdict.is_blurred == (pixels is not tiles)


def test_double_images_and_light_trails_are_blurred_and_nearly_empty_pages_not(scorer):
    rng = np.random.default_rng(0)
    doubles = [changes.doubled(photo(name).convert("L"), rng) for name in NAMES for _ in range(40)]
    # The model card gives 73% for these small photos.
    assert np.mean([verdict.is_blurred for verdict in scorer(doubles)]) >= 0.7
    night = np.full((600, 800), 6, np.uint8)
    night[rng.integers(600, size=40), rng.integers(800, size=40)] = 255
    trails = [blur(night, kernels.shake(size, rng), highlight_gain=40) for size in (4, 8, 16)]
    assert all(verdict.is_blurred for verdict in scorer(trails))
    assert not any(scorer(changes.nearly_empty_page(rng)).is_blurred for _ in range(5))


@pytest.mark.parametrize("side", [BLEND_FROM, HALVE_FROM - 1, 2 * HALVE_FROM - 2])
@pytest.mark.parametrize("sigma", [0, 0.9, 1.3])
def test_one_more_pixel_makes_no_jump(scorer, side, sigma):
    big = np.asarray(blurred(photo(), sigma).resize((side + 8, side + 8), Image.Resampling.LANCZOS))
    under, over = (scorer(big[:length, :length]).blur_score for length in (side, side + 1))
    assert over == pytest.approx(under, abs=0.05)


def test_the_file_is_small_and_xgboosts_own(tmp_path):
    data = read_model_file(None).data
    assert len(data) < 2_000_000
    assert xgboost.Booster(model_file=write(tmp_path / "m.ubj", data)).num_boosted_rounds() > 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data[:-500] + bytes([data[-500] ^ 1]) + data[-499:], "damaged"),
        (lambda data: data.replace(b"model v2", b"model v9"), "newer gpu_blur"),
        (lambda data: b"\x80\x04a pickle", "not a gpu_blur model"),
        (
            lambda data: xgboost.train({}, xgboost.DMatrix([[0]], [0]), 1).save_raw(),
            "not a gpu_blur model",
        ),
    ],
)
def test_a_bad_model_file_names_the_cause(tmp_path, spoil, cause):
    with pytest.raises(UsageError, match=cause):
        Scorer(write(tmp_path / "model", spoil(read_model_file(None).data)))


def test_a_model_reads_the_descriptors_that_its_file_names(tmp_path, scorer, monkeypatch):
    """Neither a new descriptor nor another order in the table changes a stored model's scores."""
    path = write(tmp_path / "model", load_model(None).to_bytes())
    assert read_model_file(path).facts["spec"]["descriptors"][:2] == ["variance", "tenengrad"]
    table = {
        "new": multiscale.DESCRIPTORS["noise"],
        **dict(reversed(multiscale.DESCRIPTORS.items())),
    }
    expected = scorer(photo())
    monkeypatch.setattr(multiscale, "DESCRIPTORS", table)
    assert Scorer(path)(photo()) == Scorer()(photo()) == expected

    del table["point"]
    with pytest.raises(UsageError, match=r"descriptor point.*newer gpu_blur"):
        Scorer(path)(photo())
