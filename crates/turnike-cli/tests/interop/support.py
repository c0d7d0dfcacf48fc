"""Servers on free loopback ports, which end with the test that started them."""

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
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path, len(body)))
        self.send_response(403 if self.path == "/private" else 200)
        self.send_header("content-length", "3")
        self.end_headers()
        self.wfile.write(b"api")

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class Case(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def start_api(self):
        """Gives its port. `self.seen` lists its requests."""
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api)
        server.seen = self.seen = []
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
