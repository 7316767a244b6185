"""Runs a model on a back end: images go in, and named columns come out."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_blur.backends.base import Backend, DecodedBatch
from gpu_blur.columns import DECODER, KEY, Columns
from gpu_blur.decode import Decoded
from gpu_blur.decode.inputs import Source
from gpu_blur.model import Model
from gpu_blur.model.base import IS_BLANK
from gpu_blur.status import Rejected, Status, Verdict

BLANK_CAUSE = "the image is practically constant"
_DECIMALS, _SIZE_DECIMALS = 6, 2


class BatchScorer:
    """Decodes and scores images. It applies no threshold, so `is_blurred` stays None."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self.predictor = model.predictor(backend)

    def score(self, items: Iterable[tuple[Any, Source]]) -> Iterator[Columns]:
        """Score (key, image) pairs, and yield the batches in order, with KEY and DECODER."""
        return self.backend.map_batches(items, self.model.extractor.decode_options, self._columns)

    def _columns(self, batch: DecodedBatch[Any]) -> Columns:
        keys, images = zip(*batch, strict=True)
        decoded = [image for image in images if isinstance(image, Decoded)]
        columns = self._scored(decoded) if decoded else {}
        if len(decoded) < len(images):
            scored = {name: iter(values) for name, values in columns.items()}
            columns = {
                name: [
                    getattr(image.verdict, name, None)
                    if isinstance(image, Rejected)
                    else next(scored[name])
                    for image in images
                ]
                for name in (*Verdict._fields, DECODER)
            }
        return {**columns, KEY: list(keys)}

    def _scored(self, images: list[Decoded]) -> Columns:
        planes, widths, heights, _, decoders = zip(*images, strict=True)
        outputs = self.predictor(planes)
        if "blur_size" in outputs:  # A decoder may have scaled the image down.
            scales = np.maximum(widths, heights) / [max(own.shape[:2]) for own in planes]
            outputs["blur_size"] = (outputs["blur_size"] * scales).round(_SIZE_DECIMALS)
        blank = np.flatnonzero(outputs.pop(IS_BLANK)).tolist()
        labels = {name: f"{self.backend.name}/{name}" for name in set(decoders)}
        plain = zip(Verdict._fields, Verdict(Status.OK), strict=True)
        columns: Columns = {name: [value] * len(images) for name, value in plain}
        columns |= {name: _rounded(values) for name, values in outputs.items()}
        columns |= {"width": [*widths], "height": [*heights], DECODER: [*map(labels.get, decoders)]}
        for row in blank:
            columns["status"][row], columns["error"][row] = Status.BLANK, BLANK_CAUSE
            for name in outputs:
                columns[name][row] = None
        return columns


def _rounded(values: NDArray[Any]) -> list[Any]:
    is_float = values.dtype.kind == "f"
    found: list[Any] = (values.astype(float).round(_DECIMALS) if is_float else values).tolist()
    return found
