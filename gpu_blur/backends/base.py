"""The interface of a back end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, Protocol, TypeVar

from gpu_blur.decode import Decoded, DecodeOptions
from gpu_blur.decode.inputs import Source
from gpu_blur.decode.types import Array
from gpu_blur.kernels.sums import Sums
from gpu_blur.status import Rejected

Key = TypeVar("Key")
Result = TypeVar("Result")
# Each image with the key that it came in with.
DecodedBatch = list[tuple[Key, Decoded | Rejected]]


class Backend(Protocol):
    """Decodes images in batches and computes their patch sums, on one kind of device."""

    name: str
    xp: ModuleType  # NumPy or CuPy
    threads: int  # that it decodes on, on the host
    notes: set[str]  # warnings that have come up while it worked

    def map_batches(
        self,
        items: Iterable[tuple[Key, Source]],
        options: DecodeOptions,
        function: Callable[[DecodedBatch[Key]], Result],
    ) -> Iterator[Result]:
        """Decode the items in batches, and yield `function` of each batch, in order."""

    def patch_sums(
        self, planes: Sequence[Array], windows: Sequence[Any], grid: int, regions: Any = None
    ) -> Sums:
        """Measure the `grid` by `grid` cells of each plane's windows.

        `regions` has an int32 for each window of the batch: the regions per side in which lags
        are counted. That is 0, or an even number that divides `grid`.
        """

    def to_host(self, array: Array) -> Any:
        """Return the array in NumPy. On a GPU this waits for the work that makes it."""
