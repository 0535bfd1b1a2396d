import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.helpers import find_free_port
from timed_envs.cache import Download, DownloadError

SHA256 = hashlib.sha256(b"story").hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TIMED_ENVS_HOME", str(tmp_path / "cache"))
    (tmp_path / "good").write_bytes(b"story")
    (tmp_path / "bad").write_bytes(b"<html>")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def test_a_file_is_downloaded_once_and_again_if_corrupt(server, tmp_path):
    path = Download("a.z5", f"{server}/good", SHA256).fetch()
    assert (path, path.read_bytes()) == (tmp_path / "cache" / "a.z5", b"story")
    assert Download("a.z5", f"{server}/missing", SHA256).fetch() == path
    path.write_bytes(b"sto")
    assert Download("a.z5", f"{server}/good", SHA256).fetch().read_bytes() == b"story"


def test_a_failed_download_names_the_url_and_path_and_leaves_no_file(server, tmp_path):
    for url in f"{server}/bad", f"{server}/missing", f"http://127.0.0.1:{find_free_port()}/":
        with pytest.raises(DownloadError) as error:
            Download("a.z5", url, SHA256).fetch()
        expected = f"Get {url} (SHA-256 {SHA256}) and save it as {tmp_path}/cache/a.z5"
        assert expected in str(error.value)
        assert not list((tmp_path / "cache").iterdir())
