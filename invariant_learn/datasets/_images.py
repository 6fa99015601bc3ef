"""Image domains: made by rotation, or read from folders."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.utils import Bunch

from .._base.extras import require
from ._folders import Folder, find, reading

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")


def rotate_images(images: Any, y: Any, angles: Sequence[float] = (0, 15, 30, 45, 60, 75)) -> Bunch:
    """Make one domain for each angle, in degrees anticlockwise, as MNIST-R does.

    Parameters
    ----------
    images : array-like of shape (n, height, width) or (n, channels, height, width)
    y : array-like of shape (n,)
    angles : sequence of float

    Returns
    -------
    Bunch
        ``data`` (rows, channels, height, width), ``target``, ``groups`` (the angle) and
        ``image_id``. Every image appears at every angle: split by ``image_id`` where rows
        must be independent.

    Examples
    --------
    >>> rotate_images(np.ones((5, 16, 16)), range(5), angles=(0, 30)).data.shape
    (10, 1, 16, 16)
    """
    images, y = np.asarray(images, dtype=np.float32), np.asarray(y)
    if images.ndim not in (3, 4) or len(images) != len(y):
        raise ValueError(
            "Expected images of shape (n, height, width) or (n, channels, height, width) and n "
            f"labels, got {images.shape} and {len(y)}. Reshape flat images first."
        )
    images = images[:, None] if images.ndim == 3 else images
    turned = [ndimage.rotate(images, a, axes=(2, 3), reshape=False, order=1) for a in angles]
    return Bunch(
        data=np.concatenate(turned),
        target=np.tile(y, len(angles)),
        groups=np.repeat(angles, len(y)),
        image_id=np.tile(np.arange(len(y)), len(angles)),
    )


def _eight_bits(grey: np.ndarray) -> np.ndarray:
    white = 1 if grey.dtype.kind == "f" else 2**16 - 1
    if not 0 <= grey.min() <= grey.max() <= white:
        raise ValueError(f"its {grey.dtype} values should lie from 0 to {white}")
    return (grey * (255 / white)).round().astype(np.uint8)


def read_image_folders(folder: Folder, *, size: int = 224) -> Bunch:
    """Read images laid out as PACS is: ``<domain>/<class>/<image>``. Needs pillow.

    Parameters
    ----------
    folder : path
        The folder that holds the domains.
    size : int, default=224
        Each image is turned upright by its EXIF tag and resized to a square of this side.
        Grey images of 16 bits, or of floats from 0 to 1, are scaled to 8 bits.

    Returns
    -------
    Bunch
        ``data`` (rows, 3, size, size) as uint8 RGB, ``target``, ``groups`` (the domain) and
        ``files``.
    """
    pillow, operations = (require(f"PIL.{m}", "pillow", "images") for m in ("Image", "ImageOps"))
    files = find(folder, "*/*/*", "<domain>/<class>/<image>, such as photo/dog/1.jpg", _SUFFIXES)
    data = np.empty((len(files), 3, size, size), dtype=np.uint8)
    for row, path in zip(data, files, strict=True):
        with reading(path, "an image"), pillow.open(path) as image:
            upright = operations.exif_transpose(image)
            if upright.mode.startswith(("I", "F")):  # convert would clip these at 255
                upright = pillow.fromarray(_eight_bits(np.asarray(upright)))
            upright = upright.convert("RGBA")
        # On white, or a sketch drawn on a transparent sheet would come out all black.
        sheet = pillow.alpha_composite(pillow.new("RGBA", upright.size, "white"), upright)
        row[:] = np.asarray(sheet.convert("RGB").resize((size, size))).transpose(2, 0, 1)
    return Bunch(
        data=data,
        target=np.array([path.parent.name for path in files]),
        groups=np.array([path.parent.parent.name for path in files]),
        files=np.array([str(path) for path in files]),
    )
