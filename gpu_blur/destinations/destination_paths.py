"""Where a file goes in a destination: to its path below the folder that all inputs share."""

import posixpath
from collections.abc import Callable
from itertools import islice

import pyarrow.compute as pc

from gpu_blur import storage
from gpu_blur.errors import UsageError
from gpu_blur.results.stored import StoredResults
from gpu_blur.sources.shard import digest
from gpu_blur.status import Status

# An object's key may hold these, and they must not lead out of the folder.
_ESCAPES = {"": "%2F", ".": "%2E", "..": "%2E%2E"}
_SAMPLED_PARTS, _SAMPLED_FILES = 10, 20


def as_local(path: str) -> str:
    """Return a path as it is, and a URI as a path that starts with its protocol."""
    if not storage.is_remote(path):
        return path
    protocol, _, rest = _without_query(path).partition("://")
    return "/".join(
        ["", protocol, *(_ESCAPES.get(part, part) for part in rest.lstrip("/").split("/"))]
    )


def _without_query(path: str) -> str:
    """A query may hold a secret, and it hides the extension. Its hash keeps the names distinct."""
    if (bare := storage.without_query(path)) in (path, path.removesuffix("?download=true")):
        return bare
    folder, _, name = bare.rpartition("/")
    stem, dot, endings = name.partition(".")
    return f"{folder}/{stem}-{digest(path)[:12]}{dot}{endings}"


def common_root(results: StoredResults) -> str:
    """Return the deepest folder that holds all files of a run."""
    folders = set()
    for table in results.tables():
        paths = table.filter(pc.field("size").is_valid())["path"].unique().to_pylist()
        if own := [posixpath.dirname(as_local(storage.from_text(path))) for path in paths]:
            folders.add(posixpath.commonpath(own))
    root = posixpath.commonpath(folders or ["/"])
    # A folder that was scored keeps its subfolders, even if it has only one.
    scored = [as_local(path) for path in results.record.inputs] if results.record else []
    return min([root, *(path for path in scored if storage.is_inside(root, path))], key=len)


def path_under(folder: str, root: str, path: str) -> str:
    """Return the path in `folder` that corresponds to `path` below `root`."""
    local = posixpath.normpath(as_local(path))
    if not storage.is_inside(local, root):
        raise ValueError(f"{path} is not under {root}")
    return folder + local[len(root.rstrip("/")) :]


def refuse_if_gone(
    results: StoredResults, is_elsewhere: Callable[[str], bool] | None = None
) -> None:
    """Raise UsageError if no file of a sample is there, as when a disk is not mounted."""
    example = None
    for table in islice(results.tables(), _SAMPLED_PARTS):
        paths = table.filter(pc.field("size").is_valid())["path"].unique().to_pylist()
        for example in map(storage.from_text, paths[:: len(paths) // _SAMPLED_FILES + 1]):
            problem = storage.entry_of(example).problem
            if (
                not problem
                or problem.status != Status.MISSING
                or (is_elsewhere and is_elsewhere(example))
            ):
                return
    if example:
        raise UsageError(
            f"the scored images are gone, such as {example}. Mount their disk, "
            "or if they have moved, run `gpu-blur relocate`"
        )
