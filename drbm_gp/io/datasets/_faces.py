"""Rotated and occluded Olivetti face patches (section 5.1 of the DBN paper)."""

from typing import NamedTuple

import numpy as np
import scipy.io
from jaxtyping import Float, Int
from scipy import ndimage

from drbm_gp.io.datasets._sources import Source, reading

_OLIVETTI = Source(
    "olivetti/olivettifaces.mat",
    ("https://ndownloader.figshare.com/files/5976027",),
    "b612fb967f2dc77c9c62d3e1266e0c73d5fca46a4b8906c18e454d41af987794",
)
_PHOTOS_PER_PERSON = 10
_BLUR = 0.6  # pixels
_CROP = 45  # the largest centred square that stays inside a rotated 64×64 photo; a corner would leak the angle
_PATCH = 28
_MEAN_RECTANGLES = 2.0
_MAX_RECTANGLE = 25


class Faces(NamedTuple):
    """28×28 patches as raw pixels in [0, 255], their anticlockwise angle in degrees, and their person."""

    x_train: Float[np.ndarray, "12000 784"]
    y_train: Float[np.ndarray, " 12000"]
    person_train: Int[np.ndarray, " 12000"]
    x_test: Float[np.ndarray, "1000 784"]
    y_test: Float[np.ndarray, " 1000"]
    person_test: Int[np.ndarray, " 1000"]


def rotated_faces(occluded: bool = False, seed: int = 0) -> Faces:
    """Patches of people 0–29 to train on and of people 30–39 to test on, rotated by −90° to 90°, shuffled.

    Args:
        occluded: Cover the same patches with the paper's random rectangles.
        seed: Fixes the angles, the order of the rows and the rectangles.
    """
    photos = ndimage.gaussian_filter(_read_photos(), _BLUR, axes=(1, 2))
    angle_rng, rectangle_rng = np.random.default_rng(seed).spawn(2)

    def split(photo_ids: np.ndarray, copies: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ids = angle_rng.permutation(np.repeat(photo_ids, copies))
        degrees = angle_rng.uniform(-90, 90, len(ids)).astype(np.float32)
        patches = np.stack([_patch(photos[i], angle) for i, angle in zip(ids, degrees, strict=True)])
        if occluded:
            _occlude(patches, rectangle_rng)
        return patches.reshape(len(ids), -1), degrees, ids // _PHOTOS_PER_PERSON

    return Faces(*split(np.arange(300), copies=40), *split(np.arange(300, 400), copies=10))


def _read_photos() -> Float[np.ndarray, "400 64 64"]:
    with reading(_OLIVETTI) as path:
        columns = scipy.io.loadmat(path)["faces"]
        if columns.shape != (4096, 400):
            raise ValueError(f"`faces` has shape {columns.shape}, not (4096, 400)")
    return columns.reshape(64, 64, 400).T.astype(np.float32)  # MATLAB stores each photo column by column


def _patch(photo: Float[np.ndarray, "64 64"], degrees: float) -> Float[np.ndarray, "28 28"]:
    """Rotates, crops and resamples in one bilinear interpolation."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    to_photo = np.array([[cos, sin], [-sin, cos]]) * (_CROP - 1) / (_PATCH - 1)
    offset = (len(photo) - 1) / 2 - to_photo @ np.full(2, (_PATCH - 1) / 2)
    return ndimage.affine_transform(photo, to_photo, offset, output_shape=(_PATCH, _PATCH), order=1)


def _occlude(patches: Float[np.ndarray, "rows 28 28"], rng: np.random.Generator) -> None:
    """Paints a Poisson number of rectangles onto each patch, in place, in that patch's mean intensity."""
    for patch in patches:
        grey = patch.mean()
        rectangles = rng.integers(0, _MAX_RECTANGLE, (rng.poisson(_MEAN_RECTANGLES), 4), endpoint=True)
        for top, left, height, width in rectangles:
            patch[top : top + height, left : left + width] = grey
