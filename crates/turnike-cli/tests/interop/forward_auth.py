"""The configurations in examples/forward-auth, behind the real proxies."""

import http.client
import json
import socket
import time
import unittest

from support import BALANCER, TURNIKE, Case, free_port

LOGIN = "/api/auth/login"
HEALTH = "/api/products/health"
PER_HOST = """\
"/per-host" = "per-host"
[policies.per-host]
fixed = "1/1h"
per = "header:host"
"""


class Contract:
    returns_quota = True

    def setUp(self):
        super().setUp()
        self.port, check_port = free_port(), free_port()
        self.ports = {8080: self.port, 8081: check_port, 3000: self.start_api()}
        self.copy_example("forward-auth/turnike.toml", self.ports)
        with (self.directory / "turnike.toml").open("a") as rules:
            rules.write(PER_HOST)
        self.turnike = self.start(check_port, TURNIKE, "serve")
        self.start_front()
        deadline = time.monotonic() + 30
        while self.ask("GET", HEALTH).status != 200 and time.monotonic() < deadline:
            time.sleep(0.1)
        self.seen.clear()

    def ask(self, method, target, headers=None, body=None, client="127.0.0.2"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 30, (client, 0))
        self.addCleanup(connection.close)
        connection.request(method, target, body, headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response

    def use_up_logins(self):
        self.assertEqual([self.ask("POST", LOGIN, body=b"{}").status for _ in range(5)], [200] * 5)

    def test_a_refusal_arrives_whole(self):
        self.use_up_logins()
        refused = self.ask("POST", LOGIN, {"origin": "https://app.example.com"}, b"{}")
        self.assertEqual(refused.status, 429)
        self.assertEqual(refused.headers["content-type"], "application/problem+json")
        self.assertEqual(refused.headers.get_all("x-ratelimit-remaining"), ["0"])
        self.assertEqual(refused.headers["access-control-allow-origin"], "https://app.example.com")
        problem = json.loads(refused.body)
        self.assertEqual(problem["violated-policies"], ["login"])
        self.assertEqual(problem["retryAfter"], int(refused.headers["retry-after"]))
        self.assertEqual(self.seen, [("POST", LOGIN, 2)] * 5)
        self.assertEqual(self.ask("GET", LOGIN).status, 200)
        self.assertEqual(self.ask("POST", LOGIN, client="127.0.0.3").status, 200)

    def test_each_request_is_charged_once(self):
        responses = [self.ask("GET", f"/page.html?{n}") for n in range(101)]
        self.assertEqual([it.status for it in responses], [200] * 100 + [429])
        self.assertEqual(responses[-1].headers["content-type"], "application/problem+json")
        if self.returns_quota:
            self.assertEqual(responses[0].headers["x-ratelimit-remaining"], "99")
        exempt = self.ask("GET", HEALTH)
        self.assertEqual((exempt.status, exempt.headers["x-ratelimit-limit"]), (200, None))

    def test_a_client_cannot_describe_its_own_request(self):
        self.use_up_logins()
        forged = {
            "x-forwarded-for": "203.0.113.7",
            "x-forwarded-uri": HEALTH,
            "x-forwarded-method": "GET",
        }
        for target, headers in [
            (LOGIN, forged),
            (LOGIN, {"connection": ", ".join(forged)}),
            (LOGIN, {"content-type": "application/grpc"}),
            (f"{HEALTH}/../../auth/login", {}),
            (f"http://api.test{LOGIN}", {}),
        ]:
            self.assertEqual(self.ask("POST", target, headers).status, 429, (target, headers))
        self.assertEqual(len(self.seen), 5)

    def ask_through_balancer(self, client, headers=None):
        headers = {"x-forwarded-for": client} | (headers or {})
        return self.ask("POST", LOGIN, headers, client=BALANCER).status

    def test_clients_behind_a_load_balancer_have_a_budget_each(self):
        statuses = [self.ask_through_balancer("203.0.113.7") for _ in range(6)]
        self.assertEqual(statuses, [200] * 5 + [429])
        self.assertEqual(self.ask_through_balancer("203.0.113.8"), 200)

    def test_a_load_balancer_lends_its_clients_no_trust(self):
        for _ in range(5):
            self.ask_through_balancer("203.0.113.7")
        self.assertEqual(self.ask_through_balancer("203.0.113.8, 203.0.113.7"), 429)
        for forged in [{"x-forwarded-uri": HEALTH}, {"x-forwarded-method": "GET"}]:
            self.assertEqual(self.ask_through_balancer("203.0.113.7", forged), 429, forged)

    def test_each_host_has_one_budget_and_the_api_sees_that_host(self):
        for client in ["127.0.0.2", BALANCER]:
            first, second = f"a.{client}.test", f"b.{client}.test"
            for headers, status in [
                ({"host": first}, 200),
                ({"host": second, "x-forwarded-host": first}, 200),
                ({"host": f"{first.upper()}.:8080"}, 429),
                ({"host": first, "x-forwarded-host": "c.test"}, 429),
            ]:
                self.assertEqual(self.ask("GET", "/per-host", headers, client=client).status, status, headers)
            self.assertEqual(self.heard[-1].get("x-forwarded-host", self.heard[-1]["host"]), second)

    def test_a_client_cannot_rename_its_request(self):
        self.use_up_logins()
        for target, headers in [(LOGIN, {"x-http-method-override": "POST"}), (f"{LOGIN}?_method=POST", {})]:
            self.assertEqual(self.ask("GET", target, headers).status, 429, target)
        paths = dict.fromkeys(["x-original-url", "x-rewrite-url"], LOGIN)
        self.assertEqual(self.ask("POST", "/", paths).status, 200)
        self.assertEqual([self.heard[-1][name] for name in paths], [None, None])

    def test_a_preflight_with_a_body_is_an_ordinary_request(self):
        cors = {"origin": "https://app.example.com", "access-control-request-method": "POST"}
        # The body of unknown length is sent in chunks.
        bodies = lambda: [b"q=1", iter([b"q=1"])]
        self.assertEqual([self.ask("OPTIONS", "/", cors, it).status for it in bodies()], [200, 200])
        self.assertEqual(self.seen, [("OPTIONS", "/", 3)] * 2)
        self.assertEqual([self.ask("GET", "/").status for _ in range(99)], [200] * 98 + [429])
        self.assertEqual([self.ask("OPTIONS", "/", cors, it).status for it in bodies()], [429, 429])
        self.assertEqual([self.ask("OPTIONS", "/", cors, it).status for it in [None, b""]], [200, 200])

    def test_a_websocket_passes(self):
        with socket.create_connection(("127.0.0.1", self.port), 30) as client, client.makefile("rb") as reader:
            client.sendall(
                b"GET /chat HTTP/1.1\r\nhost: a.test\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
                b"sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
            )
            self.assertEqual(reader.readline().split()[1], b"101")
            http.client.parse_headers(reader)
            client.sendall(b"\x81\x82\0\0\0\0hi")
            self.assertEqual(reader.read(4), b"\x81\x02hi")

    def test_no_upgrade_to_h2c_passes(self):
        upgrade = {"connection": "upgrade, http2-settings", "upgrade": "h2c", "http2-settings": ""}
        for method in ["GET", "OPTIONS"]:
            self.assertEqual(self.ask(method, "/", upgrade).status, 200)
            self.assertIsNone(self.heard[-1]["upgrade"])

    def test_the_api_keeps_its_403_and_large_bodies(self):
        private = self.ask("GET", "/private")
        self.assertEqual((private.status, private.body), (403, b"api"))
        self.assertEqual(self.ask("POST", "/upload", body=bytes(5 << 20)).status, 200)
        self.assertEqual(self.seen[-1], ("POST", "/upload", 5 << 20))

    def test_nothing_passes_without_turnike(self):
        self.turnike.kill()
        self.turnike.wait()
        self.assertIn(self.ask("GET", "/").status, (500, 502))
        self.assertEqual(self.seen, [])


class Nginx(Contract, Case):
    def start_front(self):
        self.copy_example("forward-auth/nginx.conf", self.ports)
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (self.directory / "main.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; {temporary} include nginx.conf; }}"
        )
        self.start(self.port, "nginx", "-p", self.directory, "-c", "main.conf", "-e", "stderr")


class Caddy(Contract, Case):
    def start_front(self):
        self.copy_example("forward-auth/Caddyfile", self.ports)
        self.start(self.port, "caddy", "run", "--config", "Caddyfile")


class Traefik(Contract, Case):
    returns_quota = False

    def start_front(self):
        for name in ["traefik.yml", "traefik-routes.yml"]:
            self.copy_example(f"forward-auth/{name}", self.ports)
        self.start(self.port, "traefik", "--configfile", "traefik.yml")


if __name__ == "__main__":
    unittest.main()
