import os

import pytest

REAL_DATA = os.environ.get("DRBM_GP_DATA")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """An empty data folder. While one is set, no loader downloads anything."""
    folder = tmp_path / "data"
    for name in ("mnist", "olivetti", "20newsgroups", "rcv1"):
        (folder / name).mkdir(parents=True)
    monkeypatch.setenv("DRBM_GP_DATA", str(folder))
    monkeypatch.setenv("DRBM_GP_CACHE", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def real_data(data_dir, monkeypatch):
    if not REAL_DATA:
        pytest.skip("needs the benchmark files in DRBM_GP_DATA")
    monkeypatch.setenv("DRBM_GP_DATA", REAL_DATA)
