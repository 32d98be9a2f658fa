import errno
import os
import stat

import pytest

from drbm_gp.storage.atomic import atomic_write, check_writable


def write(path, text):
    with atomic_write(path) as temporary:
        temporary.write_text(text)


def test_the_old_file_stays_until_the_block_ends(tmp_path):
    path = tmp_path / "table.csv.gz"
    path.write_text("old")
    with atomic_write(path) as temporary:
        assert temporary.parent == tmp_path
        assert temporary.name.endswith(".csv.gz")
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), ValueError(), FileNotFoundError("another file")])
def test_a_failure_passes_through_and_leaves_only_the_old_file(tmp_path, failure):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(type(failure)) as caught, atomic_write(path) as temporary:
        temporary.write_text("half")
        raise failure
    assert caught.value is failure
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_is_reported_with_the_name_of_the_output(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"^Cannot write .*out: No space left on device\.$") as caught:
        write(tmp_path / "out", "new")
    assert caught.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())


def test_permissions_follow_the_umask_and_then_the_old_file(tmp_path):
    path = tmp_path / "out"
    previous = os.umask(0o027)
    try:
        write(path, "first")
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    write(path, "second")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


def test_a_pipe_is_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    check_writable(pipe)
    with atomic_write(pipe) as path:
        assert path == pipe
    assert pipe.is_fifo()


def test_the_longest_legal_name(tmp_path):
    write(tmp_path / ("n" * 255), "new")
    assert (tmp_path / ("n" * 255)).read_text() == "new"


def test_checking_leaves_nothing_behind(tmp_path):
    check_writable(tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing/out", "no folder"), ("file/out", "no folder"), (".", "a folder"), ("new/", "a folder")],
)
def test_an_impossible_path_is_refused_in_one_line(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=rf"^Cannot write .*{cause}.*$"):
        check_writable(f"{tmp_path}/{name}")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
@pytest.mark.parametrize("protected", [".", "out"])
def test_a_read_only_folder_or_file_is_refused(tmp_path, protected):
    (tmp_path / "out").touch()
    (tmp_path / protected).chmod(0o500)
    with pytest.raises(PermissionError, match="Cannot write"):
        check_writable(tmp_path / "out")
