"""Image files and objects to uint8 pixels."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes
from jaxnet.image.addresses import is_address, shown_name
from jaxnet.image.deep_pixels import PixelRange, to_bytes
from jaxnet.image.file_types import IMAGE_SUFFIXES, SIDEWAYS, deep_header, exif_orientation, open_image

ImageLike = StrPath | bytes | BinaryIO | Image.Image | np.ndarray

Item = TypeVar("Item")
# `read(item, channels, pixel_range)` gives the item's uint8 `[height, width, channels]`.
ImageReader = Callable[[Item, int, PixelRange | None], np.ndarray]

_DEEP_MODES = ("I", "F")  # how Pillow's names for one channel of integers or of floats begin


def read_image(
    image: ImageLike, channels: int = 3, pixel_range: tuple[float, float] | None = None
) -> np.ndarray:
    """Returns upright uint8 pixels `[height, width, channels]`.

    Args:
        image: A path, a file's bytes, a file open in binary mode, a Pillow image, or an array that is grey,
            RGB or RGBA. Without a `pixel_range`, an array must be uint8.
        channels: 3 for RGB, 1 for grey.
        pixel_range: The values of a 16-bit or float image that become 0 and 255. See the cfg's `pixel_range`.
    """
    stated = None if pixel_range is None else PixelRange(*pixel_range)
    if stated and not 0 < stated.span < np.inf:
        raise JaxnetError(f"a pixel_range is a low value and then a higher one, not {stated}")
    if isinstance(image, np.ndarray):
        return to_pixels(_from_array(image, stated), channels, stated)
    if isinstance(image, Image.Image):
        return to_pixels(_from_pillow(ImageOps.exif_transpose(image), channels), channels, stated)
    if isinstance(image, str | os.PathLike):
        if is_address(str(image)):
            cure = "download it, or give a stream to `jaxnet detect` or detect_frames"
            raise JaxnetError(f"an image is a file, not an address; {cure}", shown_name(str(image)))
        return decode_image(read_bytes(image, "image", limits.BULK_BYTES), image, channels, stated)
    return decode_image(_content_of(image), str(getattr(image, "name", "<bytes>")), channels, stated)


def from_bgr(frame: np.ndarray) -> np.ndarray:
    """An RGB copy of OpenCV's BGR or BGRA pixels, for any call that takes an image. Grey stays grey."""
    if not isinstance(frame, np.ndarray):
        hint = "; OpenCV gives None for what it cannot read" if frame is None else ""
        raise JaxnetError(f"from_bgr takes an array from OpenCV, not a {type(frame).__name__}{hint}")
    has_colours = frame.ndim >= 3 and frame.shape[-1] in (3, 4)
    return (frame[..., 2::-1] if has_colours else frame).copy()


def to_bgr(image: ImageLike) -> np.ndarray:
    """A BGR copy of any image, such as what `Detections.draw` gives, for OpenCV to show or write."""
    return cv2.cvtColor(read_image(image), cv2.COLOR_RGB2BGR)


def decode_image(
    content: bytes, image: StrPath, channels: int, pixel_range: PixelRange | None = None
) -> np.ndarray:
    """Decodes a file's bytes as `read_image` does. `image` names them in messages."""
    return to_pixels(decode_values(content, image, channels), channels, pixel_range, image)


def decode_values(content: bytes, image: StrPath, channels: int) -> np.ndarray:
    """Like `decode_image`, but a deep image keeps its values, and its own number of channels."""
    with _explaining_damage(image):
        if header := deep_header(content):
            limits.PIXELS.enforce(header.width * header.height, "the image", image)
            if header.needs_opencv:
                return _from_deep_file(content)
        with open_image(content, image) as opened:
            limits.PIXELS.enforce(opened.width * opened.height, "the image", image)
            if opened.format in ("JPEG", "MPO") and opened.mode == "RGB" and channels == 3:
                # OpenCV gives the same upright pixels as Pillow in two thirds of the time.
                return _from_opencv(content, cv2.IMREAD_COLOR_RGB)
            ImageOps.exif_transpose(opened, in_place=True)
            return _from_pillow(opened, channels)


def decode_small(content: bytes, image: StrPath, least_side: int) -> np.ndarray:
    """Like `decode_values`, but quicker for a JPEG, which may shrink until a side has that length."""
    with suppress(Exception):  # `decode_values` judges any damage
        if not deep_header(content):
            with open_image(content, image) as opened:
                limits.PIXELS.enforce(opened.width * opened.height, "the image", image)
                opened.draft(None, (least_side, least_side))
                ImageOps.exif_transpose(opened, in_place=True)
                return _from_pillow(opened, 3)
    return decode_values(content, image, 3)


def to_pixels(
    values: np.ndarray, channels: int, pixel_range: PixelRange | None, image: StrPath | None = None
) -> np.ndarray:
    """Turns `[height, width, 1, 3 or 4]` of any type into uint8 with that many `channels`."""
    if values.dtype != np.uint8:
        values = to_bytes(values, pixel_range, image)
    own_channels = values.shape[2]
    if own_channels == channels:
        return values
    if own_channels == 1:
        values = values[..., 0]  # Pillow takes grey without a channel axis
    return _from_pillow(Image.fromarray(values), channels)


def is_deep(content: bytes, image: StrPath) -> bool:
    """Whether the header tells of more than 8 bits for a value. A damaged image is not deep."""
    with suppress(Exception):
        if deep_header(content):
            return True
        with open_image(content, image) as opened:
            return opened.mode.startswith(_DEEP_MODES)
    return False


def image_size(content: bytes, image: StrPath) -> tuple[int, int]:
    """Returns the upright `(width, height)`. It decodes only where the header leaves a doubt."""
    with suppress(Exception), open_image(content, image) as opened:
        if "exif" not in opened.info and opened.format != "TIFF":
            return opened.size
        if opened.format in ("JPEG", "MPO"):
            return (opened.height, opened.width) if exif_orientation(content) in SIDEWAYS else opened.size
    height, width, _ = decode_values(content, image, 1).shape
    return width, height


def list_images(source: StrPath) -> list[Path]:
    """Returns the images of a folder in name order, or the one file given."""
    source = Path(source)
    if os.path.isfile(source):
        return [source]
    if not os.path.isdir(source):
        raise JaxnetError("no such image or folder; check the path", shown_name(str(source)))
    visible = (path for path in source.iterdir() if not path.name.startswith("."))
    images = [path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise JaxnetError("the folder holds no images (folders inside it are not searched)", source)
    return sorted(images)


def list_files(sources: StrPath | Iterable[StrPath]) -> list[Path]:
    """The given files, with each folder replaced by the images in it.

    A dead link, as a shell's `*.jpg` lists it, counts as one more unreadable image and not as a typo.
    """
    files = []
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        is_dead_link = os.path.islink(source) and not os.path.exists(source)
        files += [Path(source)] if is_dead_link else list_images(source)
    return files


@contextmanager
def _explaining_damage(image: StrPath) -> Iterator[None]:
    """Turns a decoder's failure in the block into a `JaxnetError`."""
    try:
        yield
    except UnidentifiedImageError:
        message = "this is not an image, or it is damaged; replace or remove it"
        raise JaxnetError(message, image, kind="damaged image") from None
    except Image.DecompressionBombError:
        most_pixels = 2 * (Image.MAX_IMAGE_PIXELS or 0)  # Pillow warns at its limit, and raises at twice that
        cause = f"the image has more pixels than the limit of {most_pixels:,}"
        raise JaxnetError(f"{cause}; {limits.PIXELS.cure}", image, kind="too many pixels") from None
    except (JaxnetError, MemoryError):
        raise
    except Exception as error:  # each of Pillow's decoders fails in ways of its own
        message = f"cannot read the image: {error}; replace or remove it"
        raise JaxnetError(message, image, kind="damaged image") from None


def _content_of(source: object) -> bytes:
    """The bytes themselves, or those of an open file. As in Pillow, that is read from its start."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not hasattr(source, "read"):
        kinds = "a path, a file's bytes, an open file, a Pillow image or a numpy array"
        raise JaxnetError(f"an image is {kinds}, not a {type(source).__name__}")
    if isinstance(source, io.TextIOBase):
        raise JaxnetError('the image file is open as text; open it with "rb"')
    if getattr(source, "closed", False):
        raise JaxnetError("the image file is closed; pass it while it is open, or pass its path")
    if hasattr(source, "seek"):
        with suppress(OSError):  # a pipe or a download can only go on
            source.seek(0)
    content = source.read(limits.BULK_BYTES.most + 1)
    limits.BULK_BYTES.enforce(len(content), "the image", None)
    return content


def _from_opencv(content: bytes, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise ValueError("it is truncated or damaged")
    return np.atleast_3d(pixels)


def _from_deep_file(content: bytes) -> np.ndarray:
    grey_or_bgr = _from_opencv(content, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    return np.ascontiguousarray(grey_or_bgr[..., ::-1])


def _from_pillow(image: Image.Image, channels: int) -> np.ndarray:
    """uint8 with that many `channels`, or else the values of a deep image."""
    if channels not in (1, 3):
        raise JaxnetError(f"images have 1 or 3 channels, but the net has channels={channels}")
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if a palette with transparency goes straight to RGB
    mode = "RGB" if channels == 3 else "L"
    if image.mode != mode and not image.mode.startswith(_DEEP_MODES):
        image = image.convert(mode)
    return np.atleast_3d(np.asarray(image))


def _from_array(array: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    values = np.atleast_3d(array)
    found = f"{array.dtype} {list(array.shape)}"
    has_image_shape = array.ndim in (2, 3) and values.shape[2] in (1, 3, 4) and array.size > 0
    if not has_image_shape or array.dtype.kind not in "uif":
        raise JaxnetError(f"an image must be uint8 [height, width, 3], not {found}")
    if array.dtype == np.uint8:
        return values
    if not pixel_range:
        cure = "convert it, or state a pixel_range in the cfg"
        raise JaxnetError(f"an image must be uint8 [height, width, 3], not {found}; {cure}")
    return values[..., :3]
