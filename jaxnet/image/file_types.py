"""Which files are images, and what their headers say of their depth and orientation."""

import io
import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.extras import require

# Pillow lists these formats, but they are icons, documents, or files that it can only identify.
_NO_PHOTOS = {"BUFR", "CUR", "EPS", "GRIB", "HDF5", "ICNS", "ICO", "IPTC", "MPEG", "PALM", "PDF", "WMF"}
_HEIF_SUFFIXES = {".heic", ".heif", ".hif"}  # listed even without the extra, so that its absence is named
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER = struct.Struct(">16xIIBB")  # width, height, bits and colour type
_PNG_GREY = 0

IMAGE_SUFFIXES = _HEIF_SUFFIXES | {
    suffix for suffix, kind in Image.registered_extensions().items() if kind not in _NO_PHOTOS
}
UPRIGHT = 1
SIDEWAYS = (5, 6, 7, 8)  # these swap width and height
_MIRRORED_LEFT_TO_RIGHT = (2, 3, 6, 7)  # after any such swap
_MIRRORED_TOP_TO_BOTTOM = (3, 4, 7, 8)


def open_image(content: bytes, name: StrPath) -> Image.Image:
    """Reads an image's header, as `Image.open` does. HEIC needs no plugin to be registered with Pillow."""
    try:
        return Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        is_heif = content[4:8] == b"ftyp" and content[8:12] in _HEIF_BRANDS
        if not is_heif:
            raise
    try:
        pillow_heif = require("pillow_heif", "heic", "reading HEIC")
    except JaxnetError as error:
        raise JaxnetError(f"{error}, or convert it to JPEG", name, kind="missing extra") from None
    return pillow_heif.HeifImageFile(io.BytesIO(content))


class DeepHeader(NamedTuple):
    """What a PNG or TIFF with more than 8 bits for a value says of itself.

    Attributes:
        needs_opencv: Pillow cuts deep colour to 8 bits, and cannot open floats in colour or of 64 bits.
    """

    width: int
    height: int
    needs_opencv: bool


def deep_header(content: bytes) -> DeepHeader | None:
    """None for an image of 8 bits, and for any other format."""
    if content.startswith(_PNG_START) and len(content) >= _PNG_HEADER.size:
        width, height, bits, colour_type = _PNG_HEADER.unpack_from(content)
        return DeepHeader(width, height, colour_type != _PNG_GREY) if bits > 8 else None
    if content.startswith((b"II*\0", b"MM\0*")):
        tags = _tiff_tags(content)
        bits = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1]))
        has_colour = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > 1
        if bits > 8:
            width = tags[TiffImagePlugin.IMAGEWIDTH]
            height = tags[TiffImagePlugin.IMAGELENGTH]
            return DeepHeader(width, height, has_colour or bits > 32)
    return None


def _tiff_tags(content: bytes) -> TiffImagePlugin.ImageFileDirectory_v2:
    """The tags of the first page, which can be read even where Pillow cannot open the image."""
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[:8])
    file = io.BytesIO(content)
    file.seek(tags.next)
    tags.load(file)
    return tags


def exif_orientation(content: bytes) -> int:
    with suppress(Exception), open_image(content, "") as opened:  # the decoder names any damage
        return int(opened.getexif().get(ExifTags.Base.Orientation, UPRIGHT))
    return UPRIGHT


def upright_boxes(cxcywh: np.ndarray, orientation: int) -> np.ndarray:
    """Turns boxes `[boxes, 4]`, in fractions of an image as it is stored, as that image is turned."""
    x, y, width, height = cxcywh.T
    if orientation in SIDEWAYS:
        x, y, width, height = y, x, height, width
    if orientation in _MIRRORED_LEFT_TO_RIGHT:
        x = 1 - x
    if orientation in _MIRRORED_TOP_TO_BOTTOM:
        y = 1 - y
    return np.column_stack([x, y, width, height])
