"""As much of S3 as StokeFS uses, in memory, with each connection held to one speed.

slow_s3.py BYTES_PER_SECOND PORT
"""

import http.server
import sys
import time
import uuid
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

STEP_BYTES = 1 << 18
MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


class Stored:
    def __init__(self, content: bytes, label: dict[str, str]) -> None:
        self.content, self.label, self.etag = content, label, f'"{uuid.uuid4().hex}"'


OBJECTS: dict[str, Stored] = {}
UPLOADS: dict[str, tuple[dict[str, str], dict[int, bytes]]] = {}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def pace(self, began: float, moved: int) -> None:
        time.sleep(max(0, began + moved / int(sys.argv[1]) - time.monotonic()))

    def receive(self) -> bytes:
        length, began = int(self.headers.get("Content-Length", 0)), time.monotonic()
        pieces = []
        for done in range(0, length, STEP_BYTES):
            pieces.append(self.rfile.read(min(STEP_BYTES, length - done)))
            self.pace(began, done + len(pieces[-1]))
        return b"".join(pieces)

    def answer(self, status: int, body: bytes | memoryview = b"", **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        began = time.monotonic()
        for done in range(0, len(body) if self.command != "HEAD" else 0, STEP_BYTES):
            piece = body[done : done + STEP_BYTES]
            self.pace(began, done + len(piece))
            self.wfile.write(piece)

    def list_objects(self, prefix: str) -> None:
        rows = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(each.content)}</Size>"
            f"<ETag>{each.etag}</ETag><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for key, each in sorted(OBJECTS.copy().items())
            if key.startswith(prefix)
        )
        listing = f"<ListBucketResult><IsTruncated>false</IsTruncated>{rows}</ListBucketResult>"
        self.answer(200, listing.encode())

    def give(self, stored: Stored) -> None:
        headers = {"ETag": stored.etag, "Last-Modified": MODIFIED, **stored.label}
        if "Range" not in self.headers:
            self.answer(200, stored.content, **headers)
            return
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(stored.content)}"
        self.answer(206, memoryview(stored.content)[first : last + 1], **headers)

    def serve(self) -> None:
        url, body = urlsplit(self.path), self.receive()
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        query = {name: values[0] for name, values in parse_qs(url.query, True).items()}
        label = {name: self.headers[name] for name in self.headers if "x-amz-meta" in name.lower()}
        if self.command == "DELETE":
            OBJECTS.pop(key, None)
            self.answer(204)
        elif "uploads" in query:
            UPLOADS[name := uuid.uuid4().hex] = label, {}
            tag = "InitiateMultipartUploadResult"
            self.answer(200, f"<{tag}><UploadId>{name}</UploadId></{tag}>".encode())
        elif "partNumber" in query:
            UPLOADS[query["uploadId"]][1][int(query["partNumber"])] = body
            self.answer(200, ETag='"part"')
        elif "uploadId" in query:
            label, parts = UPLOADS.pop(query["uploadId"])
            OBJECTS[key] = Stored(b"".join(parts[number] for number in sorted(parts)), label)
            tag = "CompleteMultipartUploadResult"
            self.answer(200, f"<{tag}><ETag>{OBJECTS[key].etag}</ETag></{tag}>".encode())
        elif self.command == "PUT":
            OBJECTS[key] = Stored(body, label)
            self.answer(200, ETag=OBJECTS[key].etag)
        elif not key:
            self.list_objects(query.get("prefix", ""))
        elif key in OBJECTS:
            self.give(OBJECTS[key])
        else:
            self.answer(404)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = serve


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    with Server(("127.0.0.1", int(sys.argv[2])), Handler) as server:
        print("ready", flush=True)
        server.serve_forever()
