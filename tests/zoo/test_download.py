"""Downloads from a server on loopback that answers well or badly."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jaxnet.cli.main import main
from jaxnet.errors import JaxnetError, JaxnetWarning
from jaxnet.zoo import download
from jaxnet.zoo.download import fetch, locked_folder


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requested.append(self.path)
        content = server.content
        if server.fault == "moved" and self.path != "/elsewhere":
            self.send_response(302)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            return
        if server.fault == "missing":
            self.send_error(404)
            return
        if server.fault == "silent":
            server.finished.wait()
            return
        self.send_response(200)
        if server.fault in (None, "broken off", "stalled"):
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if server.fault == "dripping":
            with suppress(OSError):
                while not server.finished.wait(0.01):
                    self.wfile.write(b"0")
            return
        half = content[: len(content) // 2]
        bodies = {
            "broken off": half,
            "stalled": half,
            "short": half,
            "changed": content[::-1],
            "long": content + b"more",
        }
        self.wfile.write(bodies.get(server.fault, content))
        if server.fault == "stalled":
            server.finished.wait()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tiny, mirror, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = (mirror / "tiny.weights").read_bytes()
        server.fault = None
        server.requested = []
        server.finished = threading.Event()
        monkeypatch.setenv("JAXNET_MODELS", f"http://user:secret@127.0.0.1:{server.server_port}/models/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def files_in(cache):
    return [path.name for path in cache.rglob("*") if path.is_file() and path.name != ".lock"]


def test_a_file_is_downloaded_once_even_by_several_at_a_time(server, tiny, cache, capsys):
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(fetch, [tiny] * 4))
    assert path.read_bytes() == server.content
    assert server.requested == ["/models/tiny.weights"]
    assert files_in(cache) == ["tiny.weights"]
    assert capsys.readouterr() == ("", "")


def test_a_second_process_says_what_it_waits_for(tiny, caplog, monkeypatch):
    monkeypatch.setattr("jaxnet.zoo.download._SILENT_WAIT_SECONDS", 0)
    with ThreadPoolExecutor(1) as pool:
        with locked_folder("tiny") as folder:
            waiting = pool.submit(fetch, tiny)
            deadline = time.monotonic() + 10
            while not caplog.text and time.monotonic() < deadline:
                time.sleep(0.01)
            assert "Waiting for another process" in caplog.text
            assert str(folder) in caplog.text
            assert not waiting.done()
        assert waiting.result().is_file()


def test_a_redirection_is_followed(server, tiny):
    server.fault = "moved"
    assert fetch(tiny).read_bytes() == server.content


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", "404"),
        ("silent", "timed out"),
        ("stalled", "timed out"),
        ("dripping", "too slow"),
        ("broken off", "cut short"),
        ("short", "cut short"),
        ("changed", "was changed"),
        ("long", "longer than"),
    ],
)
def test_a_failure_leaves_nothing_and_says_where_to_put_a_copy(
    server, tiny, cache, monkeypatch, fault, cause
):
    if cause in ("timed out", "too slow"):
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.2)
    server.fault = fault
    with pytest.raises(JaxnetError, match=cause) as raised:
        fetch(tiny)
    assert files_in(cache) == []
    assert "secret" not in str(raised.value)

    place = str(raised.value).rpartition("put it at ")[2]
    with open(place, "wb") as file:
        file.write(server.content)
    assert str(fetch(tiny)) == place
    assert len(server.requested) == 1


def test_a_server_that_is_down(tiny, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("JAXNET_MODELS", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(JaxnetError, match="cannot fetch tiny: Connection refused; try again"):
            fetch(tiny)


def test_a_damaged_copy_stays_until_a_sound_one_replaces_it(server, tiny, cache):
    path = fetch(tiny)
    path.write_bytes(server.content[::-1])
    (path.parent / ".jaxnet-1.2.3.part").write_bytes(b"left by a killed process")
    server.fault = "missing"
    with pytest.warns(JaxnetWarning, match="damaged"), pytest.raises(JaxnetError):
        fetch(tiny)
    assert path.read_bytes() == server.content[::-1]
    server.fault = None
    with pytest.warns(JaxnetWarning, match="damaged"):
        assert fetch(tiny).read_bytes() == server.content
    assert files_in(cache) == ["tiny.weights"]


def test_a_command_draws_a_bar_only_on_a_terminal(server, cache, monkeypatch, capsys):
    assert main(["summary", "--model", "tiny"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    (cache / "tiny" / "tiny.weights").unlink()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert main(["summary", "--model", "tiny"]) == 0
    assert "━" in capsys.readouterr().out
