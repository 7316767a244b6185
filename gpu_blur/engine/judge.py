"""A model on a back end: images in, verdicts out. Every interface scores through this."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpu_blur.backends import Backend
from gpu_blur.decode import Decoded
from gpu_blur.decode.held import Source
from gpu_blur.model import Model
from gpu_blur.status import Rejected, Status, Verdict

BLANK_CAUSE = "the image is practically constant"
_DECIMALS = 6


class Judge:
    def __init__(self, model: Model, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self.predict = model.predictor(backend)

    def score(
        self, sources: Iterable[Source], threshold: float, decoded_by: Counter[str] | None = None
    ) -> Iterator[Verdict]:
        def finish(images: list[Decoded]) -> list[tuple[Verdict, str]]:
            scores, blanks = self.predict([image.pixels for image in images])
            return [
                (_verdict(image, round(score, _DECIMALS), is_blank, threshold), image.decoder)
                for image, score, is_blank in zip(images, scores.tolist(), blanks, strict=True)
            ]

        for result in self.backend.process(sources, self.model.request, finish):
            if isinstance(result, Rejected):
                yield result.verdict
                continue
            if decoded_by is not None:
                decoded_by[f"{self.backend.name}/{result[1]}"] += 1
            yield result[0]


def _verdict(image: Decoded, score: float, is_blank: bool, threshold: float) -> Verdict:
    if is_blank:
        return Verdict(Status.BLANK, BLANK_CAUSE, None, None, image.width, image.height)
    return Verdict(Status.OK, None, score, score > threshold, image.width, image.height)
