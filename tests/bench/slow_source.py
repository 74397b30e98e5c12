"""An S3 service that shows a folder, at a limited speed and after a delay: slow_source.py FOLDER

It answers only listings and reads. GET /sent gives the bytes of objects that it has sent.
"""

import http.server
import sys
import threading
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

PORT = 9000  # The benchmark's network is its own.
BYTES_PER_S = 100 << 20
DELAY_SECONDS = 0.02
PIECE_BYTES = 128 << 10
PAGE_KEYS = 1000


class Source(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", PORT), Handler)
        self.folder = folder
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        self.objects = [(str(path.relative_to(folder)), path.stat().st_size) for path in files]
        self.lock, self.free_from, self.sent_bytes = threading.Lock(), 0.0, 0

    def wait_for_turn(self, count: int) -> None:
        with self.lock:
            self.free_from = max(self.free_from, time.monotonic()) + count / BYTES_PER_S
            self.sent_bytes += count
            until = self.free_from
        time.sleep(max(until - time.monotonic(), 0))


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Source

    def begin(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def answer(self, text: str) -> None:
        self.begin(200, len(text), {})
        self.wfile.write(text.encode())

    def list_page(self, first: int) -> None:
        page = self.server.objects[first : first + PAGE_KEYS]
        is_cut = first + PAGE_KEYS < len(self.server.objects)
        self.answer(
            f"<ListBucketResult><IsTruncated>{str(is_cut).lower()}</IsTruncated>"
            + (f"<NextContinuationToken>{first + PAGE_KEYS}</NextContinuationToken>" * is_cut)
            + "".join(
                f'<Contents><Key>{key}</Key><Size>{size}</Size><ETag>"1"</ETag>'
                "<LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
                for key, size in page
            )
            + "</ListBucketResult>"
        )

    def send_object(self, path: Path) -> None:
        size = path.stat().st_size
        first, last = map(int, self.headers.get("Range", f"bytes=0-{size - 1}")[6:].split("-"))
        headers = {"ETag": '"1"', "Content-Range": f"bytes {first}-{last}/{size}"}
        self.begin(206, last + 1 - first, headers)
        with path.open("rb") as file:
            for offset in range(first, last + 1, PIECE_BYTES):
                count = min(PIECE_BYTES, last + 1 - offset)
                self.server.wait_for_turn(count)
                self.connection.sendfile(file, offset, count)

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == "/sent":
            self.answer(str(self.server.sent_bytes))
            return
        time.sleep(DELAY_SECONDS)
        if key := url.path.removeprefix("/bucket").strip("/"):
            self.send_object(self.server.folder / key)
        else:
            self.list_page(int(parse_qs(url.query).get("continuation-token", ["0"])[0]))


if __name__ == "__main__":
    Source(Path(sys.argv[1])).serve_forever()
