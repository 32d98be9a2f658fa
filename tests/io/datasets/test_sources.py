import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from drbm_gp.io import datasets
from drbm_gp.io.datasets._sources import Source, locate

BODY = b"the file"
SHA256 = hashlib.sha256(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == "/hang-up":
            return
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({"/altered": BODY.upper(), "/cut": BODY[:3]}.get(self.path, BODY))

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """A loopback server, with no data folder set."""
    monkeypatch.delenv("DRBM_GP_DATA")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_into_the_cache_once(server, tmp_path):
    source = Source("set/file", (f"{server.url}/good",), SHA256)
    assert locate(source) == locate(source) == tmp_path / "cache/set/file"
    assert locate(source).read_bytes() == BODY
    assert server.requests == ["/good"]


def test_the_next_mirror_is_tried(server):
    urls = tuple(f"{server.url}/{name}" for name in ("missing", "altered", "good"))
    assert locate(Source("set/file", urls, SHA256)).read_bytes() == BODY


@pytest.mark.parametrize(
    ("route", "sha256", "cause"),
    [("missing", None, "HTTP"), ("hang-up", None, "Connection"), ("cut", None, ""), ("altered", SHA256, "checksum")],
)
def test_a_failed_download_keeps_nothing_and_says_what_to_put_where(server, route, sha256, cause):
    url, path = f"{server.url}/{route}", datasets.cache_dir() / "set/file"
    with pytest.raises(FileNotFoundError, match=f"^.*{cause}.*$") as caught:
        locate(Source("set/file", (url,), sha256))
    assert f"save {url} as {path}" in str(caught.value)
    assert not list(path.parent.iterdir())


def test_nothing_is_downloaded_while_a_data_folder_is_set(server, data_dir, monkeypatch):
    monkeypatch.setenv("DRBM_GP_DATA", str(data_dir))
    source = Source("mnist/file", (f"{server.url}/good",), SHA256)
    with pytest.raises(FileNotFoundError) as caught:
        locate(source)
    assert f"save {source.urls[0]} as {data_dir / 'mnist/file'}" in str(caught.value)
    assert not server.requests


def test_the_default_cache_is_the_users(monkeypatch):
    monkeypatch.delenv("DRBM_GP_CACHE")
    assert "drbm_gp" in datasets.cache_dir().parts


@pytest.mark.parametrize("data", [b"", b"<html>\n" + b"Please log in\n" * 20], ids=["empty", "html"])
@pytest.mark.parametrize(
    ("load", "name"),
    [
        (datasets.rotated_faces, "olivetti/olivettifaces.mat"),
        (datasets.mnist, "mnist/train-images-idx3-ubyte.gz"),
        (datasets.newsgroups, "20newsgroups/vocabulary.txt"),
        (datasets.reuters, "rcv1/rcv1v2_subset_counts.npz"),
    ],
)
def test_a_missing_or_damaged_file_is_named_in_one_line(data_dir, load, name, data):
    with pytest.raises(FileNotFoundError, match=f"^.*{name}.*$"):
        load()
    (data_dir / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"^.*{name} is damaged.*$"):
        load()
