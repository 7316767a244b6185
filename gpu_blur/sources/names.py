"""What a name says about a file: an image, a list, or something to skip."""

from functools import lru_cache

from gpu_blur.decode.formats import IMAGE_EXTENSIONS
from gpu_blur.storage import without_query

RUN_RECORD = "_gpu_blur_run.json"
DESTINATION_MARKER = "_gpu_blur_filter"
QUARANTINE_JOURNAL = "_gpu_blur_quarantine.jsonl"
OWN_MARKS = (RUN_RECORD, DESTINATION_MARKER, QUARANTINE_JOURNAL)

LIST_EXTENSIONS = frozenset(["txt", "csv", "tsv", "lst", "list", "jsonl"])
SYSTEM_EXTENSIONS = frozenset(["db", "ini", "ds_store"])  # what file managers leave in folders
_SYSTEM_FOLDERS = frozenset(
    "@eadir @__thumb .@__thumb __macosx .appledouble .thumbnails .git .trash .trashes #recycle"
    " $recycle.bin .snapshot #snapshot .zfs".split()
)


def extension(path: str) -> str:
    """Return the last extension in lower case, without its dot."""
    _, dot, ending = without_query(path).rpartition(".")
    return ending.lower() if dot and "/" not in ending else ""


def is_system_folder(name: str) -> bool:
    """Tell whether a folder holds thumbnails, deleted files or snapshots."""
    return name.lower() in _SYSTEM_FOLDERS or name.startswith(".Trash-")


def is_system_file(path: str) -> bool:
    """Tell whether a file is a resource fork, or lies in a system folder."""
    folder, _, name = path.rpartition("/")
    return name.startswith("._") or _lies_in_system_folder(folder)


@lru_cache(maxsize=256)
def _lies_in_system_folder(folder: str) -> bool:
    return any(map(is_system_folder, folder.split("/")))


def is_image_name(path: str) -> bool:
    """Tell whether a container's member is scored."""
    return extension(path) in IMAGE_EXTENSIONS and not is_system_file(path)


def skip_label(name: str) -> str:
    """Return the label under which a skipped file is counted."""
    if name.rpartition("/")[2].startswith("._"):
        return "._*"
    return f".{extension(name)[:12]}" if extension(name) else "no extension"
