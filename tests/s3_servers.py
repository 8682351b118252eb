"""S3 servers on loopback, and a proxy that makes them slow or unreliable."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple


def environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "fake-key-id",
        "AWS_SECRET_ACCESS_KEY": "fake-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def serving(command, port, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                    break
                assert process.poll() is None, f"{command} ended"
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def moto(folder):
    port = free_port()
    return serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port)


def seaweedfs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    keys = environment(0)
    credentials = [{"accessKey": keys["AWS_ACCESS_KEY_ID"], "secretKey": keys["AWS_SECRET_ACCESS_KEY"]}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    settings = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder, "s3.config": folder / "s3.json"}
    settings |= {"master.telemetry": "false", "s3.port.iceberg": 0, "volume.max": 1000, "master.volumeSizeLimitMB": 256}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]
    return serving(command, ports["s3.port"], cwd=folder)


def proxy_process(upstream, latency):
    port = free_port()
    return serving([sys.executable, __file__, str(port), str(upstream), str(latency)], port)


class Refusal(NamedTuple):
    status: int
    code: str
    headers: str = ""

    def reply(self, method):
        body = f"<Error><Code>{self.code}</Code><Message>{self.code}</Message></Error>" * (method != "HEAD")
        return f"HTTP/1.1 {self.status} {self.code}\r\n{self.headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


_REFUSALS = {"500": Refusal(500, "InternalError"), "slowdown": Refusal(503, "SlowDown")}


class Proxy:
    """`fault(method, path)` may return a Refusal, "500", "slowdown", "cut", "hang", "drop" or "lost" for a request.

    "drop" closes the connection before the server has the request, and "lost" after.
    All requests are logged. `received` counts their bytes, and `head` is that of the one that `fault` is asked about.
    """

    def __init__(self, upstream, latency=0.0):
        self.upstream, self.latency = upstream, latency
        self.fault = lambda method, path: None
        self.requests, self.received, self.head = [], 0, b""

    def start(self, port=0):
        loop = asyncio.new_event_loop()
        self._server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", port, backlog=512))
        self.port = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return self

    async def _serve(self, reader, writer):
        upstream = None
        with suppress(OSError, EOFError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                method, path = head.decode().split()[:2]
                if re.search(rb"(?i)\nexpect: 100", head):
                    writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request = head + await _body(reader, head)
                self.requests.append((method, path))
                self.received, self.head = self.received + len(request), head
                fault = self.fault(method, path)
                if fault == "hang":
                    await reader.read()  # until the client gives up
                if fault in ("hang", "drop"):
                    break
                await asyncio.sleep(self.latency)
                if isinstance(refusal := _REFUSALS.get(fault, fault), Refusal):
                    writer.write(refusal.reply(method))
                    continue
                upstream = upstream or await asyncio.open_connection("127.0.0.1", self.upstream)
                upstream[1].write(request)
                while (head := await upstream[0].readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100"):
                    pass
                body = b"" if method == "HEAD" else await _body(upstream[0], head)
                if fault == "lost":
                    break
                writer.write(head + (body[: len(body) // 2] if fault == "cut" else body))
                await writer.drain()
                if fault == "cut" or re.search(rb"(?i)\nconnection: close", head):
                    break
        for stream in (writer, *(upstream or ())[1:]):
            stream.close()


async def _body(reader, head):
    if not re.search(rb"(?i)\ntransfer-encoding: chunked", head):
        length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
        return await reader.readexactly(int(length[1])) if length else b""
    body = b""
    while size := int(line := await reader.readline(), 16):
        body += line + await reader.readexactly(size + 2)
    return body + line + await reader.readline()


if __name__ == "__main__":
    Proxy(int(sys.argv[2]), float(sys.argv[3])).start(int(sys.argv[1]))
    threading.Event().wait()
