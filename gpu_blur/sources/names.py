"""What a name says about a file: image, container, list, or something to pass over."""

from gpu_blur.decode.formats import IMAGE_EXTENSIONS

RUN_RECORD = "_gpu_blur_run.json"
QUARANTINE_JOURNAL = "_gpu_blur_quarantine.jsonl"

LIST_EXTENSIONS = frozenset(["txt", "csv", "tsv", "lst", "list"])
SIDECAR_EXTENSIONS = frozenset("xmp aae json db ini thm pp3 dop ds_store mov mp4".split())
_SYSTEM_FOLDERS = frozenset(
    "@eadir @__thumb .@__thumb __macosx .appledouble .thumbnails .git .trash .trashes #recycle"
    " $recycle.bin .snapshot #snapshot .zfs".split()
)
_TAR_ENDINGS = (".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


def extension(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return ending.lower() if dot and "/" not in ending else ""


def container_kind(path: str) -> str | None:
    ending = path[-8:].lower()
    if ending.endswith(_TAR_ENDINGS):
        return "tar"
    return "zip" if ending.endswith(".zip") else "parquet" if ending == ".parquet" else None


def is_system_folder(name: str) -> bool:
    return name.lower() in _SYSTEM_FOLDERS or name.startswith(".Trash-")


def is_system_file(path: str) -> bool:
    """Resource forks, and whatever lies in a thumbnail cache or a bin."""
    *folders, name = path.split("/")
    return name.startswith("._") or any(map(is_system_folder, folders))


def is_image_name(path: str) -> bool:
    return extension(path) in IMAGE_EXTENSIONS and not is_system_file(path)


def is_scorable_name(name: str) -> bool:
    is_known = extension(name) in IMAGE_EXTENSIONS or container_kind(name) is not None
    return is_known and not name.startswith("._")


def skip_label(name: str) -> str:
    """What a passed-over file is counted under."""
    if name.rpartition("/")[2].startswith("._"):
        return "._*"
    return f".{extension(name)[:12]}" if extension(name) else "no extension"
