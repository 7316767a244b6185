import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_blur import Scorer
from gpu_blur.concurrency import cgroup_quotas, usable_cores
from tests.support.photos import encoded, photo, sharp_jpeg, small_jpegs, write


def test_every_form_of_one_image_scores_alike(scorer, tmp_path):
    rgb = np.asarray(photo("coffee.png"))
    data = encoded(photo("coffee.png"), "PNG")
    forms = [
        write(tmp_path / "a.png", data),
        str(tmp_path / "a.png"),
        data,
        bytearray(data),
        {"bytes": data},
        photo("coffee.png"),
        rgb,
        np.asfortranarray(rgb),
        np.repeat(rgb, 2, axis=1)[:, ::2],
        np.ascontiguousarray(rgb.transpose(2, 0, 1)),
        np.asarray(photo("coffee.png").convert("L")),
        np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
        rgb.astype(np.uint16) * 257,
        rgb.astype(np.uint16),
        rgb.astype(np.int64),
        rgb / 255,
        rgb.astype(np.float32),
    ]
    assert set(scorer(forms)) == {scorer(rgb)}
    assert scorer(np.stack([rgb, rgb])) == [scorer(rgb)] * 2
    for rescaled in (
        rgb / 127.5 - 1,
        (rgb / 255 - 0.45) / 0.225,
        rgb * 1e-7,
        rgb.astype(np.uint16) * 16,
    ):
        assert scorer(rescaled).blur_score == pytest.approx(scorer(rgb).blur_score, abs=0.03)


def test_torch_tensors(scorer):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(np.array(photo())).permute(2, 0, 1)
    batch = torch.stack([tensor / 255] * 2).requires_grad_()
    assert [scorer(tensor), *scorer(batch)] == [scorer(photo())] * 3


def test_bad_images_get_verdicts_and_wrong_types_raise(scorer, tmp_path):
    verdicts = scorer(
        [tmp_path / "gone.jpg", b"junk", None, np.zeros((9, 9)), np.zeros((50, 50, 7)), photo()]
    )
    assert [v.status for v in verdicts] == [
        "missing",
        "unreadable",
        "missing",
        "too_small",
        "unreadable",
        "ok",
    ]
    with pytest.raises(TypeError):
        scorer(7)


def test_a_score_depends_on_neither_batch_nor_thread_nor_pickling(scorer):
    images = list(small_jpegs(100))
    alone = [scorer(image) for image in images]
    copy = pickle.loads(pickle.dumps(Scorer(device="cpu", threads=3)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(copy, [images] * 4)) == [alone] * 4


def test_cores_are_those_that_the_job_was_given(tmp_path, monkeypatch):
    write(tmp_path / "cgroup", b"0::/pod/job\n")
    write(tmp_path / "pod/job/cpu.max", b"max 100000\n")
    write(tmp_path / "pod/cpu.max", b"250000 100000\n")
    assert cgroup_quotas(tmp_path / "cgroup", tmp_path) == [3]
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cores() == 1


def test_a_file_object_is_one_image(scorer, tmp_path):
    data = encoded(photo())
    path, expected = write(tmp_path / "a.jpg", data), scorer(data)
    with open(path, "rb") as file, subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        file.seek(10)
        assert [scorer(file), *scorer([io.BytesIO(data), cat.stdout])] == [expected] * 3
        assert file.tell() == 10
        with pytest.raises(TypeError, match="a list of images"):
            scorer.score_batch(file)
    with open(path) as text, pytest.raises(TypeError, match="binary mode"):
        scorer(text)


def test_a_scorer_that_has_run_works_after_a_fork(tmp_path):
    """A torch DataLoader does this."""
    program = (
        "import gpu_blur, multiprocessing, sys\n"
        "(scorer := gpu_blur.Scorer(device='cpu'))(sys.argv[1])\n"
        "fork = multiprocessing.get_context('fork')\n"
        "child = fork.Process(target=lambda: print(scorer(sys.argv[1]).status), daemon=True)\n"
        "child.start(), child.join(60)"
    )
    command = [sys.executable, "-c", program, write(tmp_path / "a.jpg", sharp_jpeg())]
    env = os.environ | {"OMP_NUM_THREADS": "4"}
    assert subprocess.check_output(command, env=env, text=True) == "ok\n"
