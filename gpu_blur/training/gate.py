"""Trains the gate of --quick: a model that tells from one band what the default model would say.

python -m gpu_blur.training.gate PHOTOS... -o gpu_blur/model/gate.ubj
"""

import zlib
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from gpu_blur import storage
from gpu_blur.concurrency import batched
from gpu_blur.decode import Decoded, DecodeOptions
from gpu_blur.decode.band_levels import BAND_ROWS, levelled
from gpu_blur.decode.inputs import decode_any
from gpu_blur.decode.types import Array
from gpu_blur.engine.pool import Pool
from gpu_blur.engine.resources import Resources
from gpu_blur.features.layout import HALVE_FROM
from gpu_blur.features.spec import FeatureBatch, FeatureSpec
from gpu_blur.model import read_model_file
from gpu_blur.scoring.context import ScoringContext
from gpu_blur.sources.listing import Listing
from gpu_blur.storage import Entry
from gpu_blur.training.examples import Examples
from gpu_blur.training.synthesis.variants import make_variants
from gpu_blur.training.trees import TreeMethod
from gpu_blur.training.truth import Truth

_SPEC = FeatureSpec(is_for_bands=True)
_SIDES = {(HALVE_FROM // 2, HALVE_FROM - 1): 1.0}  # what a large photo is scored at
_LEAST_SIDE = 400
_VARIANTS, _BANDS, _ENCODERS = 10, 3, 2


@dataclass(frozen=True)
class _BandTask:
    """Gives the features of some photos' bands, and the truth about each."""

    entries: list[Entry]
    cost = 2**28

    def __call__(self, context: ScoringContext) -> list[tuple[FeatureBatch, Truth]]:
        found = []
        for entry in self.entries:
            data = storage.read_file(entry.path)
            rng = np.random.default_rng(zlib.crc32(data))
            for plane in _planes(data, rng):
                whole = context.scorer().predictor([plane])
                features = _SPEC.extract(context.backend(), list(_bands(plane, rng)))
                # Anything near the threshold must be left to the full run.
                truth = Truth(min(2 * whole["blur_score"][0], 1), whole["blur_size"][0], np.nan)
                found.append((features._replace(rows=features.rows.astype(np.float16)), truth))
        return found


def _planes(data: bytes, rng: Generator) -> Iterator[Array]:
    large, own = (decode_any(data, DecodeOptions(side)) for side in (2 * HALVE_FROM, HALVE_FROM))
    if (
        isinstance(large, Decoded)
        and isinstance(own, Decoded)
        and min(own.pixels.shape) >= _LEAST_SIDE
    ):
        variants = make_variants(large.pixels, Truth.of_photo(False), _VARIANTS, rng, _SIDES)
        planes = [own.pixels, *(variant.pixels for variant in variants)]
        yield from (plane for plane in planes if _LEAST_SIDE <= min(plane.shape) < HALVE_FROM)


def _bands(plane: Array, rng: Generator) -> Iterator[Array]:
    """A band starts at a share of the file's bytes, and crisp rows such as a caption have more."""
    detail = np.log1p(np.abs(np.diff(plane[:, ::3].astype(np.int16), 2, axis=0))).mean(axis=1)
    shares = np.cumsum(detail + 0.2) / (detail + 0.2).sum()
    for share in rng.uniform(0.1, 0.9, _BANDS):
        top = min(int(np.searchsorted(shares, share)), len(plane) - BAND_ROWS)
        yield levelled(plane[top : top + BAND_ROWS])


def train_gate(photos: list[str], out: str) -> None:
    """Train on any photos, which need no labels, and write the gate."""
    model = read_model_file(None)
    tasks = [_BandTask(some) for some in batched(Listing(photos), 25)]
    with Pool(Resources("cpu"), model.data) as pool:
        done = {id(task): own for task, own in pool.map_unordered(tasks, pool.run_retrying)}
    batches, truths = zip(*(own for task in tasks for own in done.pop(id(task))), strict=True)
    features = FeatureBatch(*map(np.concatenate, zip(*batches, strict=True)))
    del batches
    count = len(features.counts)
    unknown: Any = np.zeros(count, np.int64)
    examples = Examples([], unknown, np.repeat(truths, _BANDS, 0), np.zeros(count, bool), features)
    gate = TreeMethod(_SPEC, True, _ENCODERS).fit(examples, np.random.default_rng(0))
    storage.write_file(storage.absolute(out), gate.to_bytes(gate_of=model.checksum, bands=count))


if __name__ == "__main__":
    from gpu_blur.training import gate  # Workers must find the task under this name.

    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("-o", "--out", required=True)
    gate.train_gate(**vars(parser.parse_args()))
