"""The stages that time the decoders and the kernels alone."""

from collections import deque
from collections.abc import Callable
from importlib import import_module

import numpy as np

from bench.gpu_stages.inputs import SIZES, Figures, batch_of, files_of, sized
from bench.tables import Row, measured
from bench.timing import seconds_of
from gpu_blur.concurrency import threaded_map, usable_cores
from gpu_blur.decode import DecodeOptions, decode
from gpu_blur.decode.nvidia import GpuDecoder, keep_freed_memory
from gpu_blur.features.spec import FeatureSpec
from gpu_blur.scoring.backend_selection import open_backend


def _rate(action: Callable[[], object], count: int) -> Row:
    import cupy

    def run_and_wait() -> None:
        action()
        cupy.cuda.Device().synchronize()

    run_and_wait()
    return {"Images/s": measured(count / seconds_of(run_and_wait, sized(0.7, 0)))}


def decoders(_: list[str]) -> Figures:
    """Time each GPU decoder, the check of the scans, and the host's cores."""
    import_module("nvidia.nvimgcodec")
    cores, plain, scaled = usable_cores(), DecodeOptions(), FeatureSpec().decode_options
    backend = open_backend("cuda", cores).backend
    own = [GpuDecoder(name, cores) for name in backend.decoder_names]
    for size in SIZES:
        batch = batch_of(size)
        for decoder in own:
            first = backend.to_host(decoder.decode(batch[:1], plain)[0])[:, :, 0].astype(int)
            gap = {"Largest grey gap": int(np.abs(first - decode(batch[0], plain).pixels).max())}
            for label, kept in {"": 2**33, ", buffers not kept": 0}.items():
                keep_freed_memory(kept)
                rate = _rate(lambda: decoder.decode(batch, plain), len(batch))
                yield f"{size}, {decoder.name}{label}", rate | gap
        yield f"{size}, our check", _rate(lambda: backend.check([*enumerate(batch)]), len(batch))
        yield (
            f"{size}, host cores",
            _rate(
                lambda: deque(threaded_map(lambda d: decode(d, scaled), batch, cores), 0),
                len(batch),
            ),
        )


def lbp_grid_by_cucim(plane: object) -> object:
    """Compute the lbp-grid set with library calls. cuCIM has no LBP, so CuPy does that part."""
    import cupy
    from cucim.skimage import filters

    grey = plane.astype(cupy.float32)
    laplacian = filters.laplace(grey)
    tenengrad = filters.sobel_h(grey) ** 2 + filters.sobel_v(grey) ** 2
    ring = [(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]
    bits = []
    for down, across in ring:
        near = cupy.roll(grey, (down, across), (0, 1))
        if down and across:
            near = (
                0.5 * near
                + 0.2071 * (cupy.roll(grey, down, 0) + cupy.roll(grey, across, 1))
                + 0.0858 * grey
            )
        bits.append(near >= grey + 5)
    bits = cupy.stack(bits)
    sharp = (bits.sum(axis=0) >= 6) | ((bits != cupy.roll(bits, 1, 0)).sum(axis=0) > 2)
    maps = cupy.stack([grey, tenengrad, cupy.abs(laplacian), laplacian, sharp.astype(cupy.float32)])
    height, width = (side // 7 for side in plane.shape)
    cells = maps[:, : 7 * height, : 7 * width].reshape(5, 7, height, 7, width)
    return cupy.stack([cells.mean(axis=(2, 4)), cells.var(axis=(2, 4))])


def kernels(_: list[str]) -> Figures:
    """Time scoring from decoded planes, and the lbp-grid set beside library calls."""
    import cupy

    from gpu_blur.model import load_model

    backend, spec = open_backend("cuda", 1).backend, FeatureSpec("lbp-grid")
    predictor = load_model(None).predictor(backend)
    yield "XGBoost's device", {"Note": predictor.device}
    for size in SIZES:
        on_device = {
            data: cupy.asarray(decode(data, DecodeOptions()).pixels) for data in files_of(size)
        }
        planes = [on_device[data] for data in batch_of(size)]
        yield f"{size}, plane to score", _rate(lambda: predictor(planes), len(planes))
        yield f"{size}, lbp-grid", _rate(lambda: spec.extract(backend, planes), len(planes))
        try:
            by_library = _rate(lambda: [*map(lbp_grid_by_cucim, planes[:8])], len(planes[:8]))
        except ImportError as error:
            by_library = {"Note": f"not run: {error}"}
        yield f"{size}, lbp-grid from cuCIM and CuPy", by_library
