"""Servers on free loopback ports, which end with the test that started them."""

import base64
import hashlib
import http.server
import os
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[4]
TURNIKE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "debug/turnike"

# Takes the place of the examples' load balancer.
BALANCER = "127.0.0.9"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.server.seen.append((self.command, self.path, len(self.read_body())))
        self.server.heard.append(self.headers)
        if self.headers["upgrade"] == "websocket" and self.headers["connection"].lower() == "upgrade":
            return self.greet_websocket()
        self.send_response(403 if self.path == "/private" else 200)
        self.send_header("content-length", "3")
        self.end_headers()
        self.wfile.write(b"api")

    do_GET = do_POST = do_OPTIONS = answer

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        size = self.headers["transfer-encoding"] == "chunked"
        while size:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
        return body

    def greet_websocket(self):
        """Echoes one short message."""
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "upgrade")
        self.send_header("sec-websocket-accept", accept)
        self.end_headers()
        kind, size, *mask = self.rfile.read(6)
        message = [byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size & 127))]
        self.wfile.write(bytes([kind, len(message), *message]))
        self.close_connection = True

    def log_message(self, *_):
        pass


class Case(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def start_api(self):
        """Gives its port. `self.seen` lists its requests, and `self.heard` their headers."""
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api)
        server.seen = self.seen = []
        server.heard = self.heard = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server.server_port

    def copy_example(self, name, ports):
        text = (ROOT / "examples" / name).read_text()
        text = text.replace("192.0.2.0/24", f"{BALANCER}/32")
        # Two steps, so that no new port is taken for an old one.
        for old in ports:
            text = text.replace(f":{old}", f":<{old}>")
        for old, new in ports.items():
            text = text.replace(f":<{old}>", f":{new}")
        (self.directory / Path(name).name).write_text(text)

    def start(self, port, *command):
        log = self.directory / f"{port}.log"
        homes = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(self.directory))
        with log.open("w") as output:
            process = subprocess.Popen(
                command, cwd=self.directory, stdout=output, stderr=output, env=os.environ | homes
            )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return process
            time.sleep(0.05)
        self.fail(f"{command[0]} did not start:\n{log.read_text()}")

    def start_proxy(self, upstream_port, limit):
        port = free_port()
        addresses = ["--listen", f"127.0.0.1:{port}", "--upstream", f"http://127.0.0.1:{upstream_port}"]
        self.start(port, TURNIKE, "serve", "--limit", limit, *addresses)
        return port
