"""Which names are looked at in a folder, and which decoder a file's first bytes call for."""

from enum import Enum, auto

RAW_EXTENSIONS = frozenset(
    "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
    " x3f".split()
)
IMAGE_EXTENSIONS = RAW_EXTENSIONS | frozenset(
    "jpg jpeg jpe jfif mpo png apng tif tiff btf svs webp avif heic heif hif jp2 j2k j2c jpf jpx"
    " jxl gif bmp dib ppm pgm pbm pnm pfm".split()
)


class Family(Enum):
    JPEG = auto()
    TIFF = auto()
    HEIC = auto()
    JPEG_XL = auto()
    RAW = auto()
    OTHER = auto()


_SIGNATURES = {
    Family.JPEG: (b"\xff\xd8\xff",),
    Family.TIFF: (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    Family.JPEG_XL: (b"\xff\x0a", b"\0\0\0\x0cJXL "),
    Family.RAW: (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILM", b"II\x1a\0", b"\0MRM", b"FOVb"),
}
_OTHER_SIGNATURES = (b"\x89PNG", b"GIF8", b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51", b"BM", b"P5", b"P6")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
HEAD_BYTES = 64


def family_of(head: bytes) -> Family:
    if head[8:12] in (b"CR\x02\0", b"crx "):
        return Family.RAW
    for family, signatures in _SIGNATURES.items():
        if head.startswith(signatures):
            return family
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avi" not in head:
        return Family.HEIC
    return Family.OTHER


def looks_like_image(head: bytes) -> bool:
    return (
        family_of(head) is not Family.OTHER
        or head.startswith(_OTHER_SIGNATURES)
        or head[8:12] in (b"WEBP", b"avif", b"avis", b"mif1")
    )
