"""Past a limit, a file is refused by name, in a process that has too little memory to have read it."""

import gzip
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

CAPPED = """
import pathlib, resource, sys
import h5py, openpyxl, pyarrow.parquet
from drbm_gp.io.sources import read_source

used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 29),) * 2)
for path in sys.argv[1:]:
    try:
        read_source(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_limits_are_named_under_a_cap_on_memory(tmp_path):
    (tmp_path / "field").write_text("a,b\n1,2\n3," + "x" * 200_000 + "\n5,6\n")
    (tmp_path / "late field").write_text("a,b\n" + "1,2\n" * 300 + "3," + "x" * 200_000 + "\n")
    (tmp_path / "columns").write_text(("0," * 1_000_000 + "0\n") * 2)
    (tmp_path / "line").write_text("0" * 40_000_000)
    (tmp_path / "gzip").write_bytes(gzip.compress(b"0,0\n" * 2**22) * 64)
    with zipfile.ZipFile(tmp_path / "zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(270 << 20))
    book = openpyxl.Workbook()
    for row in range(1, 20_000):
        book.active.cell(row, 16_384, 1)
    book.save(tmp_path / "sheet")
    pd.DataFrame(np.zeros((1_000_000, 300), bool)).add_prefix("c").to_parquet(tmp_path / "parquet")
    with h5py.File(tmp_path / "mat", "w", userblock_size=512) as file:
        file.create_dataset("X", (10**5, 10**5), float, chunks=True)
    with open(tmp_path / "mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    expected = {
        "field": "line 3: a field is over the limit of 131,072 characters",
        "late field": "line 302: a field is over the limit of 131,072 characters",
        "columns": "limit of 1,000,000 columns",
        "line": "characters in a line",
        "sheet": "limit of 20,000,000 cells",
    } | dict.fromkeys(["gzip", "zip", "parquet", "mat"], "expands to over 256 MiB")
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, *(tmp_path / n for n in expected)], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    for said, message in zip(run.stdout.splitlines(), expected.values(), strict=True):
        assert message in said
