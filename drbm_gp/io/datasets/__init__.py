"""The benchmark data sets of the two papers, as NumPy and SciPy arrays.

Files are read from the folder that `DRBM_GP_DATA` names. Without it they are downloaded into `cache_dir()`.
"""

from drbm_gp.io.datasets._faces import Faces, rotated_faces
from drbm_gp.io.datasets._mnist import Mnist, fashion_mnist, mnist
from drbm_gp.io.datasets._newsgroups import Newsgroups, newsgroups
from drbm_gp.io.datasets._reuters import Reuters, reuters
from drbm_gp.storage.cache import cache_dir

__all__ = [
    "Faces",
    "Mnist",
    "Newsgroups",
    "Reuters",
    "cache_dir",
    "fashion_mnist",
    "mnist",
    "newsgroups",
    "reuters",
    "rotated_faces",
]
