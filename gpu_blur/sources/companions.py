"""The one rule for which files belong to an image, in a folder and in a container.

This module knows only names. `Catalog` applies the rule to the images that there are.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpu_blur.decode.formats import IMAGE_EXTENSIONS, RAW_EXTENSIONS
from gpu_blur.sources import names

SIDECAR_EXTENSIONS = frozenset(
    "txt json cls caption tags xml pts npy npz"  # captions, labels and embeddings
    " xmp aae thm pp3 dop arp on1 acr"  # editors' settings
    " mov mp4 wav".split()  # a Live Photo's video, and a voice memo
)
# These may hold images of their own, so they never belong to another image.
_ARCHIVE_ENDINGS = (".zip", ".7z", ".rar", ".parquet", ".arrow")

_IMAGE_FOLDERS = "images JPEGImages PNGImages Images image Image imgs img img_dir leftImg8bit rgb"
_ANNOTATION_FOLDER = re.compile(
    r"(?:(.+)[_-])?(?:labels?|annotations?|anns?|ann_dir|masks?|segmentations?|trimaps|captions"
    r"|depths?|gt|gtfine|gtcoarse|ground_?truth|conditioning_images|imagesets|splits"
    r"|segmentation(?:class|object)\w*|pedmasks)",
    re.IGNORECASE,
)
_MASK_SUFFIX = re.compile(
    r"[._-](?:mask|seg|segmentation|depth|gt|trimap|(gt(?:Fine|Coarse))_\w+)\Z", re.IGNORECASE
)
# a.JPG.xmp, and Google Takeout's a.JPG.supplemental-metadata(1).json for a(1).JPG.
_NAMES_ITS_IMAGE = re.compile(
    rf"(.+)\.(?:{'|'.join(IMAGE_EXTENSIONS)})(?:\.[a-z-]*)?(\(\d+\))?", re.IGNORECASE | re.DOTALL
)


def split_path(path: str) -> tuple[str, str, str]:
    """Split a path into its folder with the last slash, its stem, and its extension."""
    start = path.rfind("/") + 1
    if (dot := path.rfind(".", start + 1)) < 0:
        return path[:start], path[start:], ""
    return path[:start], path[start:dot], path[dot + 1 :]


def sidecar_stems(stem: str, extension: str) -> Iterator[str]:
    """Yield the stems of the images that a sidecar may belong to, the likeliest first."""
    yield stem
    if "." in stem and (match := _NAMES_ITS_IMAGE.fullmatch(stem)):
        yield match[1] + (match[2] or "")
        if extension.lower() == "xmp":
            yield re.sub(r"_\d\d\Z", "", match[1])  # a duplicate in darktable
    elif extension.lower() == "aae":
        yield re.sub(r"(?i)^(IMG_)O", r"\1", stem)
    yield stem.removesuffix(".blur")


def unmasked_stem(stem: str) -> str | None:
    """Return the photo's stem, for a stem such as "a_mask"."""
    if not (match := _MASK_SUFFIX.search(stem)):
        return None
    return stem[: match.start()] + ("_leftImg8bit" if match[1] else "")  # as Cityscapes has it


def is_annotation_folder(name: str) -> bool:
    """Tell whether a folder's name is one that data sets give to labels and masks."""
    return bool(_ANNOTATION_FOLDER.fullmatch(name))


def image_folders_for(folder: str, *, is_image: bool) -> Iterator[str]:
    """Yield where the photos may lie for the labels or masks in a folder."""
    parts = folder.split("/")
    for depth in reversed(annotation_depths(folder)):
        above, below = parts[:depth], parts[depth + 1 :]
        match = _ANNOTATION_FOLDER.fullmatch(parts[depth])
        prefix = match and match[1]
        places = [[name] for name in _IMAGE_FOLDERS.split()]
        # A class may be named `mask` or `with_mask`, so an image needs more evidence than a label.
        if prefix and (not is_image or parts[depth].endswith("s")):
            places += [[prefix + ending] for ending in ("", "_images", "_imgs", "_img")]
        places += [[]] * (not is_image or parts[depth].endswith("s"))
        # The first folder below may name a kind: annotations/trimaps, annotations/panoptic_val.
        kind, rest = below[0], below[1:] or [""]
        for inner in (below, [kind.partition("_")[2] or kind, *rest] if kind else rest, rest):
            yield from ("/".join([*above, *place, *inner]) for place in places)


@lru_cache(maxsize=1024)
def annotation_depths(folder: str) -> list[int]:
    """Return which of the last few steps of a folder's path are annotation folders."""
    parts = folder.split("/")
    near = range(max(len(parts) - 5, 0), len(parts) - 1)
    return [depth for depth in near if is_annotation_folder(parts[depth])]


def is_raw(path: str) -> bool:
    """Tell whether a name is that of a camera's RAW file."""
    return names.extension(path) in RAW_EXTENSIONS


def split_sample_name(name: str) -> tuple[str, str]:
    """Split a member's name into WebDataset's key and field, at the first dot after a slash."""
    key = sample_key(name)
    return key, name[len(key) + 1 :]


def sample_key(name: str) -> str:
    """Return the key that the members of one sample share."""
    dot = name.find(".", name.rfind("/") + 2)
    return name if dot < 0 else name[:dot]


def can_be_sidecar(name: str) -> bool:
    """Tell whether a member belongs to an image that has the same key."""
    return not name.lower().endswith(_ARCHIVE_ENDINGS)
