"""python -m tests.decode.fuzz FOLDER SEED: cut and changed files, scored under a 2 GB cap."""

import os
import re
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from tests.decode.test_formats import SAVERS
from tests.support.commands import GPU_BLUR, rows
from tests.support.containers import one_of_each
from tests.support.photos import photo, write


def spoiled(data, rng):
    if rng.random() < 0.25:
        return data[: rng.integers(len(data))]
    changed = np.frombuffer(data, np.uint8).copy()
    # Headers and directories, at either end, do the most harm.
    places = rng.integers(rng.choice([64, 600, len(data)]), size=rng.integers(1, 8)) * rng.choice(
        [1, 1, -1]
    )
    changed[places % len(data)] = rng.choice([0, 255, *rng.integers(256, size=3)], len(places))
    return changed.tobytes()


def main(folder, seed):
    rng, image = np.random.default_rng(seed), photo().resize((96, 80))
    images = [
        write(folder / "in" / f"{name}-{copy}.jpg", spoiled(data, rng))
        for name, data in ((name, bytes(save(image))) for name, save in SAVERS.items())
        for copy in range(20)
    ]
    for path in one_of_each(folder, 4):
        for copy in range(40):
            write(folder / "in" / f"{copy}-{path.name}", spoiled(path.read_bytes(), rng))

    done = subprocess.run(
        [
            *GPU_BLUR,
            "score",
            folder / "in",
            "-o",
            folder / "out",
            "--image-key=*",
            "--workers=2",
            "--device=cpu",
            "--accept-failures",  # A changed header may ask for more memory than the cap.
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2),
        env={**os.environ, "PYTHONFAULTHANDLER": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and not re.search("Traceback|crashed", done.stderr), done.stderr[
        -3000:
    ]
    found = rows(folder / "out")
    counts = Counter(row["path"] for row in found)
    assert all(counts[str(path)] == 1 for path in images)
    assert not {str(path) for path in (folder / "in").iterdir()} - counts.keys()
    assert all(
        (row["status"] == "ok") == (row["blur_score"] is not None and 0 <= row["blur_score"] <= 1)
        for row in found
    )
    print(Counter(row["status"] for row in found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
