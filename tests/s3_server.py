"""As much of S3 as listing and reading need, on loopback. It has one bucket, and checks only the key's id."""

import hashlib
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.server import QuietHandler, listening

KEY_ID = "made-up-key-id"
SECRET = "made-up/secret"


def _etag(body):
    return f'"{hashlib.md5(body).hexdigest()}"'


def _listing(objects, prefix, delimiter):
    entries = {}
    for key, body in sorted(objects.items()):
        if not key.startswith(prefix):
            continue
        if delimiter and delimiter in key.removeprefix(prefix):
            folder = prefix + key.removeprefix(prefix).partition(delimiter)[0] + delimiter
            entries[folder] = f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
        else:
            entries[key] = (
                f"<Contents><Key>{escape(key)}</Key><Size>{len(body)}</Size><ETag>{_etag(body)}</ETag>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            )
    content = f"<KeyCount>{len(entries)}</KeyCount>{''.join(entries.values())}"
    return f"<ListBucketResult>{content}</ListBucketResult>".encode()


@contextmanager
def serve_bucket(objects):
    """`reads` has the key and the length of each piece of an object that was sent."""
    state = SimpleNamespace(objects=objects, reads=[], refuses_reads=False)

    class Handler(QuietHandler):
        def refuse(self, status, code):
            self.answer(status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

        def do_GET(self):
            url = urlsplit(self.path)
            bucket, _, key = unquote(url.path).lstrip("/").partition("/")
            query = dict(parse_qsl(url.query))
            if f"Credential={KEY_ID}/" not in self.headers.get("Authorization", ""):
                return self.refuse(403, "InvalidAccessKeyId")
            if bucket != "bucket":
                return self.refuse(404, "NoSuchBucket")
            if not key:
                return self.answer(
                    200, {}, _listing(objects, query.get("prefix", ""), query.get("delimiter"))
                )
            if key not in objects:
                return self.refuse(404, "NoSuchKey")
            start, stop = self.asked_range(len(objects[key]))
            if self.command == "GET":
                if state.refuses_reads:
                    return self.refuse(403, "AccessDenied")
                state.reads.append((key, stop - start))
            headers = {"ETag": _etag(objects[key]), "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
            self.answer(206 if "Range" in self.headers else 200, headers, objects[key][start:stop])

        do_HEAD = do_GET

    with listening(Handler) as state.url:
        yield state
