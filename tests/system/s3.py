"""A real S3 server on loopback, and a proxy that misbehaves in front of it."""

import http.client
import http.server
import os
import subprocess
import threading
from contextlib import contextmanager, suppress

import boto3
import botocore.config
from harness import free_port, tool, wait_until

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "se/cr+et:word"}


class Server:
    def __init__(self, directory):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        env = {
            "HOME": directory,
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_REGION": "eu-north-1",
            "MINIO_DOMAIN": "s3.localhost",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_DRIVE_SYNC": "off",
            "MINIO_CI_CD": "on",
        }
        words = ["server", "--quiet", "--address", f"127.0.0.1:{self.port}", directory / "data"]
        self.process = subprocess.Popen([tool("minio", "minio-server"), *words], env=env)
        self.client = self.client_of("s3")

    def client_of(self, service):
        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name="eu-north-1",
            config=botocore.config.Config(proxies={}),
            **{name.lower(): value for name, value in KEYS.items()},
        )

    def wait(self):
        def is_ready():
            with suppress(OSError):
                return forward(self.port, "GET", "/minio/health/cluster", {})[0] == 200
            return False

        wait_until(is_ready, 60)

    def stop(self):
        self.process.kill()
        self.process.wait()


def forward(port, method, path, headers, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, dict(response.getheaders()), response.read()
    finally:
        connection.close()


@contextmanager
def proxy(server, meddle):
    """Gives its URL. meddle(request, ask) gives status, headers and body; or None, to hang up."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            answer = meddle(
                self, lambda: forward(server.port, self.command, self.path, self.headers, self.body)
            )
            if answer:
                status, headers, body = answer
                self.send_response_only(status)
                for name, value in headers.items():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.write(body)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    class Listener(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()
