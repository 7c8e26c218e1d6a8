"""A loopback server that keeps what is posted to it, and answers as a test tells it to."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class ReceivedPost(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebhookReceiver:
    """`answers` are (status, headers) for the next posts; the rest get 200. Clear `answering` to hang."""

    def __init__(self):
        self.posts, self.answers = [], []
        self.heard, self.answering = threading.Event(), threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                receiver.posts.append(
                    ReceivedPost(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                )
                receiver.heard.set()
                receiver.answering.wait()
                status, headers = receiver.answers.pop(0) if receiver.answers else (200, {})
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.server.shutdown()
        self.server.server_close()

    def configure(self, home, **destinations):
        """By default, one webhook named finance."""
        lines = []
        for name, settings in (destinations or {"finance": {"kind": "webhook", "secret": SECRET}}).items():
            whole = {"url": f"{self.url}/{name}/hidden-token", **settings}
            lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in whole.items())]
        home.make()
        (home.folder / "alerts.toml").write_text("\n".join(lines))
