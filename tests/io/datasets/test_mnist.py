import gzip

import numpy as np
import pytest

from drbm_gp.io.datasets import mnist

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), dtype=np.uint8)
DIGITS = np.array([5, 0, 4, 1, 9], dtype=np.uint8)


def write_split(folder, prefix, images, digits):
    for name, values in [("images-idx3", images), ("labels-idx1", digits)]:
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">i4").tobytes()
        (folder / f"mnist/{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.tobytes()))


def test_rows_are_scaled_and_in_file_order(data_dir):
    write_split(data_dir, "train", IMAGES[:3], DIGITS[:3])
    write_split(data_dir, "t10k", IMAGES[3:], DIGITS[3:])
    data = mnist()
    assert data.x_train.dtype == data.x_test.dtype == np.float32
    np.testing.assert_allclose(np.vstack([data.x_train, data.x_test]), IMAGES.reshape(5, 784) / 255, rtol=1e-6)
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([5, 0, 4], [1, 9])


def test_labels_of_other_images_are_refused(data_dir):
    write_split(data_dir, "train", IMAGES, DIGITS[:3])
    with pytest.raises(ValueError, match=r"train-labels.* is damaged"):
        mnist()


def test_real_digits(real_data):
    data = mnist()
    assert (data.x_train.shape, data.x_test.shape) == ((60000, 784), (10000, 784))
    assert data.y_train[:5].tolist() == DIGITS.tolist()
    assert data.x_train.mean() == pytest.approx(0.1307, abs=1e-4)
