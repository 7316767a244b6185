from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpu_blur import Scorer, UsageError, score
from gpu_blur.training.method import MethodOptions
from gpu_blur.training.self_labelling import label_collection
from gpu_blur.training.train import train
from tests.support.photos import blurred, encoded, photo, write
from tests.support.required import needs

torch = pytest.importorskip("torch")
cv2 = pytest.importorskip("cv2")
safetensors = pytest.importorskip("safetensors.numpy")
pytest.importorskip("timm")
pytest.importorskip("sklearn")

OPENCV_DATA = Path("/usr/share/opencv4/quality")
# Each side has photos, a texture and text.
TRAINING_SCENES = (
    "astronaut.png", "brick.png", "camera.png", "chelsea.png", "grass.png", "ihc.png",
    "motorcycle_left.png", "text.png",
)  # fmt: skip
HELD_OUT_SCENES = ("coffee.png", "coins.png", "gravel.png", "page.png", "rocket.jpg")


def test_the_identity_cnn_is_the_papers():
    from gpu_blur.model.baselines.cnn import identity_cnn

    with torch.device("meta"):
        network = identity_cnn()
        assert network(torch.zeros(1, 3, 240, 320)).shape == (1, 2)
    assert sum(weights.numel() for weights in network.parameters()) == 72_404_144


def write_pairs(folder, scenes, pairs_per_scene):
    """Sharp and blurred copies of detailed crops, with the same noise on both."""
    rng = np.random.default_rng(0)
    for scene in scenes:
        whole = photo(scene).convert("L")
        corners = rng.integers(0, np.subtract(whole.size, 128), (4 * pairs_per_scene, 2))
        crops = [whole.crop((x, y, x + 128, y + 128)) for x, y in corners.tolist()]
        crops.sort(key=lambda crop: cv2.Laplacian(np.asarray(crop), cv2.CV_64F).var())
        for number, crop in enumerate(crops[-pairs_per_scene:]):
            noise = rng.normal(0, 3, (128, 128))
            for label, image in {"sharp": crop, "blurred": blurred(crop, 3)}.items():
                noisy = Image.fromarray(np.clip(image + noise, 0, 255).astype(np.uint8))
                write(folder / label / f"{scene}-{number}.png", encoded(noisy, "PNG"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """96 training images, and 40 from other scenes."""
    folder = tmp_path_factory.mktemp("scenes")
    write_pairs(folder / "training", TRAINING_SCENES, 6)
    write_pairs(folder / "held-out", HELD_OUT_SCENES, 4)
    return folder


def held_out_accuracy(scenes, model, options):
    train(scenes / "training", model, options)
    summary = score(scenes / "held-out", model=model, isolate=options.method == "mobilenet")
    rows = summary.table().to_pylist()
    assert len(rows) == 40
    return np.mean([row["is_blurred"] == ("/blurred/" in row["path"]) for row in rows])


@pytest.mark.parametrize(
    "options",
    [
        MethodOptions("laplacian-fitted"),
        MethodOptions("brisque"),
        MethodOptions("identity-cnn", epochs=4),
        MethodOptions("mobilenet", size=256, epochs=4),
        MethodOptions("vgg16", size=96, frozen=True),
    ],
    ids=lambda options: options.method,
)
def test_each_method_learns(scenes, tmp_path, monkeypatch, options):
    """Half of the images are blurred, so a network that learned nothing gets about 0.5."""
    # On a busy machine, torch's threads mostly wait for each other.
    monkeypatch.setattr("gpu_blur.training.baselines.cnn.usable_cores", lambda: 1)
    assert held_out_accuracy(scenes, tmp_path / "model", options) >= 0.8
    assert safetensors.load_file(tmp_path / "model")


def test_the_usual_threshold_fails_on_those_scenes(scenes, tmp_path):
    """The noise lifts every variance over 100, so `laplacian-fitted` had something to learn."""
    assert held_out_accuracy(scenes, tmp_path / "model", MethodOptions("laplacian")) == 0.5


def test_the_fixed_threshold_is_the_usual_recipes(labelled, tmp_path):
    train(labelled, tmp_path / "model", MethodOptions("laplacian"))
    for sigma in (0, 1, 3):
        grey = np.asarray(blurred(photo(), sigma).convert("L"))
        variance = cv2.Laplacian(grey, cv2.CV_64F)[1:-1, 1:-1].var()
        assert Scorer(tmp_path / "model")(grey).blur_score == pytest.approx(
            100 / (100 + variance), abs=1e-5
        )


def test_brisques_quality_score_is_opencvs(labelled, tmp_path):
    from gpu_blur.model.baselines.brisque import QualityModel

    needs(OPENCV_DATA.is_dir(), "Debian's opencv-data is not installed")
    scorer = Scorer(
        write(tmp_path / "model", QualityModel.from_folder(str(OPENCV_DATA)).to_bytes())
    )
    files = [str(OPENCV_DATA / f"brisque_{name}_live.yml") for name in ("model", "range")]
    for sigma in (0, 3):
        grey = np.asarray(blurred(photo(), sigma).convert("L"))
        assert 100 * scorer(grey).blur_score == pytest.approx(
            cv2.quality.QualityBRISQUE_compute(grey, *files)[0], abs=0.05
        )
    counts = label_collection([labelled], tmp_path / "labels.csv", str(OPENCV_DATA))
    assert counts["sharp"] >= 8 and counts.total() == 24
    assert all(
        f"/{line.split(',')[2]}/" in line
        for line in (tmp_path / "labels.csv").read_text().splitlines()[1:]
    )
    with pytest.raises(UsageError, match="opencv-data"):
        QualityModel.from_folder(str(tmp_path))
