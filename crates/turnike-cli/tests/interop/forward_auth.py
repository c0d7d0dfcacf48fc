"""The configurations in examples/forward-auth, behind the real proxies."""

import http.client
import json
import time
import unittest

from support import BALANCER, TURNIKE, Case, free_port

LOGIN = "/api/auth/login"
HEALTH = "/api/products/health"


class Contract:
    returns_quota = True

    def setUp(self):
        super().setUp()
        self.port, check_port = free_port(), free_port()
        self.ports = {8080: self.port, 8081: check_port, 3000: self.start_api()}
        self.copy_example("forward-auth/turnike.toml", self.ports)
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
