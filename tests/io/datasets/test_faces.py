import numpy as np
import pytest
import scipy.io
from scipy import ndimage

from drbm_gp.io.datasets import rotated_faces
from drbm_gp.io.datasets._faces import _patch


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Patches of photos that brighten from left to right, around a grey level of 100 + the person."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "olivetti").mkdir()
    photos = np.broadcast_to(np.arange(400)[:, None, None] // 10 + 37 + 2 * np.arange(64), (400, 64, 64))
    columns = np.column_stack([photo.T.ravel() for photo in photos]).astype(np.uint8)
    scipy.io.savemat(folder / "olivetti/olivettifaces.mat", {"faces": columns})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRBM_GP_DATA", str(folder))
        return rotated_faces(), rotated_faces(occluded=True), rotated_faces(seed=1)


def test_people_are_split_and_rows_shuffled(made):
    faces, _, reseeded = made
    assert (faces.x_train.shape, faces.x_test.shape) == ((12000, 784), (1000, 784))
    assert faces.x_train.dtype == faces.y_train.dtype == np.float32
    assert np.bincount(faces.person_train).tolist() == [400] * 30
    assert np.bincount(faces.person_test).tolist() == [0] * 30 + [100] * 10
    assert len(set(faces.person_train[:100])) > 20
    assert not np.array_equal(faces.y_train, reseeded.y_train)
    np.testing.assert_allclose(faces.x_train.mean(axis=1), 100 + faces.person_train, atol=0.01)


def test_the_label_is_the_anticlockwise_rotation_of_the_upright_photo(made):
    faces = made[0]
    patches = faces.x_train.reshape(-1, 28, 28)
    rightward, upward = patches[:, 14, 20] - patches[:, 14, 8], patches[:, 8, 14] - patches[:, 20, 14]
    np.testing.assert_allclose(np.degrees(np.arctan2(upward, rightward)), faces.y_train, atol=0.01)
    np.testing.assert_allclose(np.quantile(faces.y_train, [0, 0.5, 1]), [-90, 0, 90], atol=3)


def test_a_patch_is_the_photo_rotated_then_cropped_then_resampled():
    photo = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 5)
    grid = np.linspace(9.5, 53.5, 28)
    expected = ndimage.map_coordinates(ndimage.rotate(photo, 30, reshape=False), np.meshgrid(grid, grid)[::-1])
    np.testing.assert_allclose(_patch(photo, 30), expected, atol=0.03 * photo.std())


@pytest.mark.parametrize("degrees", [-90, -45, 0, 44, 45, 90])
def test_no_corner_leaks_the_angle(degrees):
    np.testing.assert_allclose(_patch(np.ones((64, 64)), degrees), 1)


def test_occlusion_paints_the_same_patches_with_their_mean(made):
    clean, occluded, _ = made
    np.testing.assert_array_equal(occluded.y_train, clean.y_train)
    np.testing.assert_array_equal(occluded.y_test, clean.y_test)
    for before, after in [(clean.x_train, occluded.x_train), (clean.x_test, occluded.x_test)]:
        covered = before != after
        assert np.abs(after - before.mean(axis=1, keepdims=True))[covered].max() < 1e-3
        # Poisson(2) rectangles, each of which has an area with probability (25/26)².
        assert np.mean(~covered.any(axis=1)) == pytest.approx(np.exp(-2 * (25 / 26) ** 2), abs=0.035)


def test_real_faces(real_data):
    faces = rotated_faces()
    assert 0 <= faces.x_train.min() < 30
    assert 220 < faces.x_train.max() <= 255
