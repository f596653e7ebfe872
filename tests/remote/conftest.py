"""Real servers on loopback, started here. Each notes the requests that it gets."""

import functools
import itertools
import logging
import os
import threading
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

import pytest

_names = (f"bucket-{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def s3_server():
    moto = pytest.importorskip("moto.server")
    from werkzeug.serving import make_server

    state = SimpleNamespace(requests=[], is_down=False)
    app = moto.DomainDispatcherApplication(moto.create_backend_app)

    def noting(environ, respond):
        method = environ["REQUEST_METHOD"]
        state.requests.append("LIST" if "list-type" in environ["QUERY_STRING"] else method)
        if state.is_down:
            respond("403 Forbidden", [("Content-Length", "0")])
            return []
        return app(environ, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, noting, threaded=True)
    state.endpoint = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with mock.patch.dict(os.environ, AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1"):
        yield state
    server.shutdown()
    server.server_close()


@pytest.fixture
def s3(s3_server):
    """Its `put` and `delete` use a client of their own, so that fsspec hears nothing of them."""
    import boto3
    from upath import UPath

    name, endpoint = next(_names), s3_server.endpoint
    client = boto3.client("s3", "us-east-1", None, True, None, endpoint, "dummy-key", "hunter2")
    client.create_bucket(Bucket=name)
    s3_server.options = {"key": "dummy-key", "secret": "hunter2", "endpoint_url": endpoint}
    s3_server.root = UPath(f"s3://{name}", **s3_server.options)
    s3_server.put = lambda key, text: client.put_object(Bucket=name, Key=key, Body=text.encode())
    s3_server.delete = lambda key: client.delete_object(Bucket=name, Key=key)
    yield s3_server
    s3_server.is_down = False
    client.close()


@pytest.fixture
def web(clock, tmp_path):
    """Like nginx, it makes its ETags from a coarse time and a size."""
    pytest.importorskip("upath"), pytest.importorskip("aiohttp")
    state = SimpleNamespace(requests=[], status=None)

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            state.requests.append(self.command)
            return self.send_error(state.status) if state.status else super().send_head()

        def end_headers(self):
            if os.path.isfile(path := self.translate_path(self.path)):
                st = os.stat(path)
                self.send_header("ETag", f'"{int(st.st_mtime):x}-{st.st_size:x}"')
            super().end_headers()

        def log_message(self, *_): ...

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        state.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield state
        server.shutdown()


@pytest.fixture
def serve(monkeypatch):
    """`serve(answer)` gives a server's URL. `answer(request)` gives a status, headers and a body.

    If it gives None, the server hangs. If the body is shorter than a given length, it is cut.
    """
    pytest.importorskip("upath"), pytest.importorskip("aiohttp")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    servers, has_ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # It keeps connections open.
        disable_nagle_algorithm = True

        def do_GET(self):
            if (answer := self.server.answer(self)) is None:
                self.close_connection = has_ended.wait()
                return
            status, headers, body = answer
            self.send_response(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)
            self.close_connection = "Content-Length" in headers

        do_HEAD = do_PUT = do_GET

        def log_message(self, *_): ...

    def start(answer):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    has_ended.set()
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def fake_s3(serve):
    """For what moto does not do. It gives a UPath on a server that answers as `serve` does."""
    pytest.importorskip("s3fs")
    from upath import UPath

    def start(answer, path="bucket", **config):
        config = {"retries": {"max_attempts": 0}, "s3": {"addressing_style": "path"}} | config
        keys = {"key": "dummy-key", "secret": "hunter2"}
        return UPath(f"s3://{path}", endpoint_url=serve(answer), config_kwargs=config, **keys)

    return start
