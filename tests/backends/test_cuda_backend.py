import numpy as np
import pytest
from PIL import Image, ImageOps

from bench.gpu_stages.agreement import verdicts_and_decoders
from gpu_blur import DeviceError, Scorer
from gpu_blur.backends import devices
from gpu_blur.backends.cpu import CpuBackend
from gpu_blur.backends.decode_jobs import DecodeJobs
from gpu_blur.backends.decode_scheduler import HOST
from gpu_blur.features.spec import FeatureSpec
from gpu_blur.model import load_model
from gpu_blur.scoring.backend_selection import open_backend
from gpu_blur.scoring.batch_scorer import BatchScorer
from tests.support.photos import encoded, large_photo, photo, sharp_jpeg, small_jpegs, tiff


def on_gpu(sources, batch_scorer=None):
    return verdicts_and_decoders(batch_scorer or gpu_scorer(), sources, 0.5)


def gpu_scorer():
    return BatchScorer(load_model(None), open_backend("cuda", 2).backend)


def assert_same(verdicts, expected, tolerance=0.02):
    exact = [
        [v._replace(blur_score=None, blur_size=None) for v in own] for own in (verdicts, expected)
    ]
    assert exact[0] == exact[1]
    scores = [[v.blur_score or 0 for v in each] for each in (verdicts, expected)]
    np.testing.assert_allclose(*scores, atol=tolerance)
    sizes = [[v.blur_size or 0 for v in each] for each in (verdicts, expected)]
    np.testing.assert_allclose(*sizes, rtol=5 * tolerance, atol=0.011)


def turned_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(photo("coffee.png"), exif=exif)


def awkward_files():
    whole = encoded(photo())
    return {
        "png": encoded(photo(), "PNG"),
        "tiled tiff": tiff(np.asarray(photo()), tile=(64, 64), compression="jpeg"),
        "progressive": encoded(photo(), progressive=True),
        "cmyk": encoded(photo().convert("CMYK")),
        "stored as rgb": encoded(photo(), keep_rgb=True, subsampling=0),
        "cut": whole[: len(whole) // 2],
        "zeroed": whole[:20000] + bytes(4096) + whole[24096:],
        "tiny": encoded(photo().resize((16, 16))),
        "text": b"not an image",
    }


def test_files_of_every_kind_get_the_cpus_verdict(cupy, scorer):
    whole = encoded(photo())
    batch = [*small_jpegs(6), *awkward_files().values(), turned_jpeg(), whole + b"video"]
    batch += [encoded(photo().resize((1301, 1103))), encoded(Image.new("L", (64, 64)))]
    verdicts, counts = on_gpu(batch)
    assert_same(verdicts, scorer(batch))
    assert counts["cuda/nvjpeg-cuda"] and counts["cuda/host"]


def test_awkward_files_are_not_sent_to_the_gpu_decoder_but_a_letterboxed_one_is(cupy):
    letterboxed = encoded(ImageOps.expand(photo().resize((256, 144)), (0, 56)))
    batch = [sharp_jpeg() + b"data after the end", letterboxed, *awkward_files().values()]
    jobs = gpu_scorer().backend.check(list(enumerate(batch)))
    assert jobs.is_checked.tolist() == [True, True] + [False] * len(awkward_files())
    assert not any("after" in name for name in on_gpu([letterboxed] * 6)[1])


def test_a_scan_that_ends_early_gets_the_cpus_verdict(cupy):
    whole = encoded(photo())
    verdicts, _ = on_gpu([whole[: len(whole) // 2] + b"\xff\xd9"] * 6)
    assert {verdict.status for verdict in verdicts} == {"unreadable"}


@pytest.mark.parametrize(
    "spoil", [lambda image: None, lambda image: image * 0, lambda image: image[1:]]
)
def test_what_the_gpu_decoder_fails_on_goes_to_the_host(simulated, scorer, spoil):
    batch_scorer, batch = gpu_scorer(), list(small_jpegs(6))
    simulated.faults.decoded = spoil
    verdicts, counts = on_gpu(batch, batch_scorer)
    assert_same(verdicts, scorer(batch), 1e-4)
    assert all(name.startswith("cuda/host") for name in counts) and len(counts) > 1


def test_a_batch_that_the_engines_refuse_goes_to_the_cuda_decoder(simulated, scorer):
    batch_scorer, batch = gpu_scorer(), list(small_jpegs(6))
    rates = batch_scorer.backend.scheduler.rates
    rates.update(dict.fromkeys(rates, 1e9))
    simulated.faults.fails_batches = ["HW_GPU_ONLY"]
    verdicts, counts = on_gpu(batch, batch_scorer)
    assert_same(verdicts, scorer(batch), 1e-4)
    assert counts["cuda/nvjpeg-cuda after jpeg-engines"] == 2 and rates["jpeg-engines"] == 1e9
    assert batch_scorer.backend.notes == {
        "the jpeg-engines decoder refused a batch: nvjpeg error 6"
    }


def test_launches_and_waits_do_not_grow_with_the_batch(simulated):
    batch_scorer, seen = gpu_scorer(), []
    rates = batch_scorer.backend.scheduler.rates
    for count in (6, 30):
        rates.update(dict.fromkeys(rates, 1.0))
        simulated.calls.clear()
        on_gpu([sharp_jpeg(128)] * count, batch_scorer)
        seen.append(simulated.calls.copy())
    assert seen[0] == seen[1]
    assert seen[0]["launch"] == 8 + 5  # the scans; the corners, two halvings, all sums and all lags


def test_decoders_share_by_their_rates_and_the_host_takes_what_only_it_can(simulated):
    scheduler = gpu_scorer().backend.scheduler
    scheduler.rates = {"jpeg-engines": 6.0, "nvjpeg-cuda": 3.0, HOST: 1.0}
    jobs = DecodeJobs(*[[]] * 2, np.arange(150) < 100, np.ones(150, int), *[[]] * 3)
    assert list(map(len, scheduler.assign(jobs.part(slice(100))).values())) == [60, 30, 10]
    assert scheduler.assign(jobs)[HOST].tolist() == list(range(100, 150))


@pytest.mark.parametrize("threads", [4, 5, 16])
def test_there_are_no_more_threads_than_cores(simulated, threads):
    backend = open_backend("cuda", threads).backend
    decoders = [count for name, count in simulated.calls.items() if name.startswith("threads of")]
    assert len(decoders) == 2 and 1 + sum(decoders) + backend.threads == threads


def test_batches_shrink_when_memory_runs_out(simulated, scorer):
    batch_scorer, batch = gpu_scorer(), list(small_jpegs(12))
    before = batch_scorer.backend.batch_pixels
    simulated.faults.most_bytes = 300_000  # The sums of three images fit.
    assert_same(on_gpu(batch, batch_scorer)[0], scorer(batch))
    assert batch_scorer.backend.batch_pixels < before / 100
    simulated.faults.most_bytes, shrunk = None, batch_scorer.backend.batch_pixels
    on_gpu(batch, batch_scorer)
    assert batch_scorer.backend.batch_pixels > shrunk
    simulated.faults.most_bytes = 1
    assert on_gpu(batch[:1], batch_scorer)[0][0].status == "failed"


@pytest.mark.parametrize("features", ["global", "lbp-grid"])
def test_the_papers_features_agree(cupy, features):
    spec = FeatureSpec(features, 3)

    def extracted(backend):
        def rows(batch):
            return backend.to_host(spec.extract(backend, [image.pixels for _, image in batch]).rows)

        items = enumerate([turned_jpeg()] * 3)
        return np.concatenate(list(backend.map_batches(items, spec.decode_options, rows)))

    np.testing.assert_allclose(
        extracted(open_backend("cuda", 1).backend), extracted(CpuBackend()), rtol=0.05
    )


def test_scorer_takes_device_arrays(cupy, scorer):
    rgb = np.asarray(photo("chelsea.png"))
    alpha = np.hypot(*np.indices(rgb.shape[:2])) > 90
    arrays = [rgb, rgb[:, :, 1], rgb.transpose(2, 0, 1), rgb / 255, rgb.astype(np.uint16) * 16]
    arrays.append(np.dstack([rgb, alpha * np.uint8(255)]))
    verdicts = Scorer(device="cuda")([cupy.asarray(array) for array in arrays])
    assert_same(verdicts, scorer(arrays), 1e-3)


def test_device_arrays_make_no_trip_through_the_host(simulated):
    import cupy

    scorer, image = Scorer(device="cuda"), cupy.asarray(np.asarray(photo()))
    scorer(image)
    simulated.calls.clear()
    scorer([image] * 5)
    assert simulated.calls["upload"] == 0
    assert simulated.calls["wait"] <= 3  # features for XGBoost, which has no GPU here, and flags


@pytest.mark.gpu
def test_scorer_takes_cuda_tensors(scorer):
    torch = pytest.importorskip("torch")
    batch = torch.from_numpy(np.array(photo())).permute(2, 0, 1)[None] / 255
    assert_same(Scorer(device="cuda")(batch.cuda()), scorer(batch), 1e-3)


@pytest.mark.gpu
def test_xgboost_predicts_on_the_device():
    predictor = gpu_scorer().predictor
    assert (predictor.device, predictor.notes) == ("cuda", ())


def test_xgboosts_silent_fall_back_is_reported(simulated):
    if devices.glob.glob("/dev/nvidia0"):
        pytest.skip("XGBoost finds a real GPU here")
    batch_scorer = gpu_scorer()
    assert (batch_scorer.backend.name, batch_scorer.predictor.device) == ("cuda", "cpu")
    assert "XGBoost predicts on the CPU" in batch_scorer.predictor.notes[0]


def test_a_wrong_gpu_gives_way_or_is_an_error(simulated):
    simulated.faults.wrong_sums = True
    backend, notes = open_backend("auto", 1)
    assert backend.name == "cpu"
    assert len(notes) == 1 and "patch sums differ" in notes[0]
    with pytest.raises(DeviceError, match=r"patch sums differ.*doctor"):
        open_backend("cuda", 1)


def test_a_wrong_decoder_is_left_out_and_the_kernels_stay(simulated):
    simulated.faults.decoded = lambda image: image >> 1
    backend, notes = open_backend("cuda", 1)
    assert (backend.name, backend.decoder_names) == ("cuda", [])
    assert "grey levels from libjpeg-turbo" in notes[0]


def test_a_card_without_the_extra_is_told_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    assert "cuda13" in open_backend("auto", 1).notes[0]


def test_no_card_is_quiet_under_auto_and_an_error_under_cuda(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert open_backend("auto", 1).notes == ()
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        Scorer(device="cuda")


def test_an_array_on_another_gpu_is_copied_over(simulated, scorer):
    import cupy

    with cupy.cuda.Device(1):
        image = cupy.asarray(np.asarray(photo("chelsea.png")))
    assert_same([Scorer(device="cuda")(image)], [scorer(photo("chelsea.png"))], 1e-3)


def test_each_array_of_a_stack_has_its_own_range(cupy, scorer):
    rgb = np.asarray(photo("chelsea.png"), np.float32)
    arrays = [rgb, rgb / 255, rgb / 127.5 - 1, 3000 + rgb / 100, rgb * 0]
    assert_same(Scorer(device="cuda")(cupy.asarray(np.stack(arrays))), scorer(arrays), 1e-3)


def test_quick_leaves_the_gpu_only_what_is_in_doubt(cupy, scorer):
    batch = [encoded(large_photo()), *small_jpegs(4)]
    first, *others = Scorer(device="cuda", quick=True)(batch)
    assert first.is_sampled and first.is_blurred is False
    assert_same(others, scorer(batch[1:]))
