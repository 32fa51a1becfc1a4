"""Conversion of images to a model's size and channel count."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from kerasreg.data import file_access
from kerasreg.data.specs import InputSpec
from kerasreg_base.errors import KerasregError

MAX_PIXEL_COUNT = 160_000_000
MAX_IMAGE_SIZE = 4096
_MODE_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# Pillow also registers data, video and PostScript formats, whose files may be in an image directory.
_IMAGE_FORMATS = {"AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "MPO", "PNG", "PPM", "TGA", "TIFF", "WEBP"}


@dataclass(frozen=True)
class ImageTransform:
    """A conversion to a `size` (height, width) and a number of `channels`. None leaves either unchanged."""

    size: tuple[int, ...] | None = None
    channels: int | None = None

    @classmethod
    def from_spec(cls, spec: InputSpec) -> "ImageTransform":
        """Return the conversion to the shape of `spec`, or the identity if its modality is not "image"."""
        return cls(spec.shape[:2], spec.shape[2]) if spec.modality == "image" else cls()

    def transform_batch(self, x: np.ndarray, source: str) -> np.ndarray:
        """Convert a batch. Rank 3 is read as grayscale images, and inputs that are not images pass through."""
        x = x[..., None] if x.ndim == 3 else x
        if x.dtype.kind not in "biuf":
            return x
        if x.ndim == 4:
            check_pixel_count(x.shape[1] * x.shape[2], source)
            if x.shape[-1] not in _MODE_BY_CHANNEL_COUNT and x.shape[1] in (1, 3):
                raise KerasregError(f"The images of {source}, with shape {x.shape[1:]}, seem to be channels first.")
            if x.dtype.kind in "bf" and x.size and x.min() >= 0 and x.max() <= 1:
                # Models take pixels in [0, 255].
                x = x.astype("float32") * 255
        if self.size in (None, x.shape[1:3]) and self.channels in (None, x.shape[-1]):
            return x.astype("float32") if x.dtype == "float64" else x
        if x.ndim != 4 or x.shape[-1] not in _MODE_BY_CHANNEL_COUNT or x.min() < 0 or x.max() > 255:
            raise KerasregError(
                f"Conversion to size={self.size}, channels={self.channels} requires images with pixels in [0, 255]. "
                f"Received: inputs with shape {x.shape[1:]} in {source}"
            )
        return np.stack([self.transform_image(image) for image in np.rint(x).astype("uint8")])

    def transform_image(self, pixels: np.ndarray) -> np.ndarray:
        """Convert one uint8 image with shape (height, width, channels)."""
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        return self._convert_image(image, pixels.shape[-1])

    def read_file(self, path: Path) -> np.ndarray:
        """Read an image file as uint8, apply its EXIF orientation, and composite it on black."""
        with _open_image(path) as source_image:
            if self.size:
                # JPEG decodes faster at a reduced scale.
                source_image.draft(None, (2 * max(self.size),) * 2)
            image = ImageOps.exif_transpose(source_image)
            if image.mode.startswith(("I", "F")):
                image = Image.fromarray(_convert_to_uint8(np.asarray(image), path))
            if image.has_transparency_data and self.channels in (1, 3):
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            return self._convert_image(image, 3)

    def _convert_image(self, image: Image.Image, default_channel_count: int) -> np.ndarray:
        image = image.convert(_MODE_BY_CHANNEL_COUNT[self.channels or default_channel_count])
        if self.size:
            image = image.resize((self.size[1], self.size[0]), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image))


def check_pixel_count(pixel_count: int, source: object) -> None:
    if pixel_count > MAX_PIXEL_COUNT:
        raise KerasregError(f"An image in {source} has {pixel_count:,} pixels. The limit is {MAX_PIXEL_COUNT:,}.")


def list_image_files(directory: Path) -> list[Path]:
    """Return the files under `directory` that have an image suffix, in natural order."""
    suffixes = [suffix for suffix, name in Image.registered_extensions().items() if name in _IMAGE_FORMATS]
    # HEIF files are included so that they are reported as unreadable instead of being skipped.
    return file_access.sort_naturally(file_access.list_files(directory, [*suffixes, ".heic", ".heif"]))


def read_image_header(path: Path) -> tuple[tuple[int, ...], int]:
    """Return the (height, width) after EXIF orientation and the channel count, 1 or 3, without decoding pixels."""
    with _open_image(path) as image:
        # On a PNG without an EXIF header, `getexif` would decode the whole image.
        is_transposed = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return image.size if is_transposed else image.size[::-1], 1 if image.mode[0] in "1LIF" else 3


def _convert_to_uint8(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Rescale a 16-bit, 32-bit or floating-point image from the narrowest standard range that contains it."""
    for max_value in (1, 255, 65535):
        if pixels.min() >= 0 and pixels.max() <= max_value:
            return np.rint(pixels * (255 / max_value)).astype("uint8")
    raise KerasregError(
        f"The pixels of {path} must be in [0, 65535]. Received: values in [{pixels.min():g}, {pixels.max():g}]"
    )


@contextlib.contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            check_pixel_count(image.width * image.height, path)
            yield image
    except KerasregError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise KerasregError(f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error
