import json
import re

import numpy as np
from PIL import Image

from gpu_blur import score
from gpu_blur.columns import KEY, to_columns
from gpu_blur.results.export import export_rows
from gpu_blur.results.schema import make_table
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.overview import SCORED, Overview
from gpu_blur.review.photo_rows import photo_tables
from gpu_blur.review.sample import PICTURES, Sample
from gpu_blur.review.sharpness_map import sharpness_map
from gpu_blur.sources.shard import ItemKey
from gpu_blur.status import Status, Verdict
from gpu_blur.storage import Entry
from tests.support.commands import run
from tests.support.photos import blurred, encoded, photo, write


def report_data(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text())[1])


def test_flagged_images_come_first_and_the_histogram_is_exact(tmp_path):
    scores = np.round(np.random.default_rng(0).beta(0.2, 3.4, 30_000), 3)
    keys = [ItemKey(Entry(f"/{n % 7}/{n}/a.jpg")) for n in range(len(scores))]
    verdicts = [Verdict(Status.OK, None, value, False) for value in scores]
    export_rows([make_table([{KEY: keys, **to_columns(verdicts)}])], str(tmp_path / "rows.parquet"))
    overview, few, many = Overview(0.555), Sample(0.6), Sample(0.2)
    for table in photo_tables(StoredResults(tmp_path / "rows.parquet")):
        for own in (overview, few, many):
            own.add(table)
    data = overview.as_data()
    for index, threshold in enumerate(data["thresholds"]):
        assert sum(data["histogram"][SCORED + index + 1 :]) == (scores > threshold).sum()
    assert data["folderCount"] == 7  # Too many folders are gathered under their parents.
    shown = few.table["blur_score"].to_numpy()
    assert len(shown) == PICTURES and 100 < (shown > 0.6).sum() == (scores > 0.6).sum()
    shown = many.table["blur_score"].to_numpy()
    assert (shown > 0.2).sum() == 210 and np.histogram(shown, 8, (0, 0.8))[0].min() >= 5


def test_a_report_has_the_saved_marks_and_says_what_it_leaves_out(archive, tmp_path):
    score(archive, tmp_path / "out")
    write(
        tmp_path / "out/_gpu_blur_marks.csv",
        b"path,member,label\n../photos/sharp/0_0.jpg,,blurred\n",
    )
    archive.chmod(0o700)
    done = run(
        "report", tmp_path / "out", "-o", page := tmp_path / "report.html", "--picture-seconds=0"
    )
    assert "24 of the 24 pictures are left out: they were not read within" in done.stderr
    (card,) = report_data(page)["cards"]
    assert card["saved"] == "blurred" and page.stat().st_mode & 0o077 == 0


def test_the_map_tells_the_sharp_half_from_the_blurred(tmp_path):
    image = blurred(photo("grass.png"), 2.5)
    image.paste(photo("grass.png").crop((0, 0, 256, 512)))
    overlay, (across, _) = sharpness_map(image)
    blue = np.asarray(overlay)[:, :, 2]
    assert across < 0.5 and blue[:, :8].min() > blue[:, -8:].max()

    path = write(tmp_path / "a.png", encoded(image, "PNG"))
    assert run("explain", path, "-o", tmp_path / "map.png").stdout.startswith("blur_score 0.")
    assert Image.open(tmp_path / "map.png").height > 900
    run("explain", tmp_path / "map.png", "-o", path, status=2)
    assert path.read_bytes() == encoded(image, "PNG")
