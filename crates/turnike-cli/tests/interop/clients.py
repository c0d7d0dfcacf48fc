"""Real clients through the reverse proxy."""

import unittest
from concurrent.futures import ThreadPoolExecutor

import grpc
import urllib3
from support import TURNIKE, Case, free_port


class Urllib3(Case):
    def pool(self, port):
        pool = urllib3.HTTPConnectionPool("127.0.0.1", port, timeout=30)
        self.addCleanup(pool.close)
        return pool

    def test_retry_gets_through_a_429_unaided(self):
        pool = self.pool(self.start_proxy(self.start_api(), "1/3s"))
        self.assertEqual(pool.request("GET", "/").status, 200)
        response = pool.request("GET", "/", retries=urllib3.Retry(total=1))
        self.assertEqual(response.status, 200)
        self.assertEqual([attempt.status for attempt in response.retries.history], [429])
        self.assertEqual(len(self.seen), 2)

    def test_a_refused_upload_is_a_429_and_not_a_broken_connection(self):
        pool = self.pool(self.start_proxy(self.start_api(), "1/1h"))
        sizes = [10, 10, 10, 30 << 20, 10, 100_000, 10]
        statuses = [pool.request("POST", "/", bytes(n), retries=False).status for n in sizes]
        self.assertEqual(statuses, [200] + [429] * 6)

    def test_the_example_configuration(self):
        port = free_port()
        self.copy_example("proxy.toml", {8080: port, 9090: free_port(), 3000: self.start_api()})
        self.start(port, TURNIKE, "serve", "--config", "proxy.toml")
        pool = self.pool(port)
        statuses = [pool.request("POST", "/api/auth/login", retries=False).status for _ in range(6)]
        self.assertEqual(statuses, [200] * 5 + [429])


class Grpc(Case):
    def channel(self, limit):
        def missing(_, context):
            context.set_trailing_metadata([("x-hint", "look elsewhere")])
            context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

        methods = {
            "Echo": grpc.unary_unary_rpc_method_handler(lambda message, _: message),
            "Chat": grpc.stream_stream_rpc_method_handler(lambda messages, _: iter(messages)),
            "Missing": grpc.unary_unary_rpc_method_handler(missing),
        }
        server = grpc.server(ThreadPoolExecutor(4))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Api", methods)])
        upstream_port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.addCleanup(server.stop, None)
        address = f"127.0.0.1:{self.start_proxy(upstream_port, limit)}"
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.addCleanup(channel.close)
        return channel

    def test_a_refusal_is_resource_exhausted(self):
        echo = self.channel("1/1h").unary_unary("/test.Api/Echo")
        self.assertEqual(echo(b"hello", timeout=30), b"hello")
        for message in [b"hello", bytes(3 << 20)]:
            with self.assertRaises(grpc.RpcError) as refused:
                echo(message, timeout=30)
            self.assertEqual(refused.exception.code(), grpc.StatusCode.RESOURCE_EXHAUSTED)

    def test_streams_and_the_servers_own_errors_pass(self):
        channel = self.channel("100/1h")
        messages = [b"one", bytes(3 << 20), b"three"]
        replies = channel.stream_stream("/test.Api/Chat")(iter(messages), timeout=30)
        self.assertEqual(list(replies), messages)
        with self.assertRaises(grpc.RpcError) as missing:
            channel.unary_unary("/test.Api/Missing")(b"", timeout=30)
        self.assertEqual(missing.exception.code(), grpc.StatusCode.NOT_FOUND)
        self.assertIn(("x-hint", "look elsewhere"), missing.exception.trailing_metadata())


if __name__ == "__main__":
    unittest.main()
