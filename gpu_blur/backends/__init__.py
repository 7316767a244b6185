"""A back end supplies decoding, patch sums and an array module. All else is written once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from gpu_blur.status import Rejected

if TYPE_CHECKING:
    from gpu_blur.decode import Decoded, Request

T = TypeVar("T")
# Turns a batch of decoded images into one result each.
Finish = Callable[[list["Decoded"]], Sequence[T]]


class Backend(Protocol):
    name: str
    xp: ModuleType

    def process(
        self, sources: Iterable[Any], request: "Request", finish: Finish[T]
    ) -> Iterator[T | Rejected]:
        """Decodes `sources` in batches and finishes each batch; results keep their order."""

    def patch_sums(self, planes: Sequence[Any], windows: Sequence[Any], grid: int) -> Any: ...

    def to_host(self, array: Any) -> Any: ...


def finished(images: Sequence["Decoded | Rejected"], finish: Finish[T]) -> list[T | Rejected]:
    decoded = [image for image in images if not isinstance(image, Rejected)]
    results = iter(finish(decoded) if decoded else ())
    return [image if isinstance(image, Rejected) else next(results) for image in images]
