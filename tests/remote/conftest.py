"""Real servers on loopback, started here. Each notes the requests that it gets."""

import functools
import itertools
import logging
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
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
    state = SimpleNamespace(requests=[], status=None, weak="")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            state.requests.append(self.command)
            return self.send_error(state.status) if state.status else super().send_head()

        def end_headers(self):
            if os.path.isfile(path := self.translate_path(self.path)):
                st = os.stat(path)
                self.send_header("ETag", f'{state.weak}"{int(st.st_mtime):x}-{st.st_size:x}"')
            super().end_headers()

        def log_message(self, *_): ...

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        state.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield state
        server.shutdown()
