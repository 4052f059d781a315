"""Rules for the proxy, each of which does what a real service's docs say and its emulator omits."""

import json
import threading
from http.client import HTTPMessage

from support.proxy import Answer, Forward, Request, Rule


def s3_error(request: Request, status: int, code: str) -> Answer:
    text = f"<Error><Code>{code}</Code></Error>".encode()
    body = b"" if request.method == "HEAD" else text
    return Answer(status, [("x-amz-request-id", "1")], body, len(text))


def gcs_error(status: int, message: str) -> Answer:
    text = json.dumps({"error": {"code": status, "message": message}}).encode()
    return Answer(status, [("Content-Type", "application/json")], text, len(text))


def gcs_preconditions() -> Rule:
    """fake-gcs-server ignores ifGenerationMatch when it composes or deletes."""
    alone = threading.Lock()

    def rule(request: Request, forward: Forward) -> Answer:
        wanted = request.query.get("ifGenerationMatch")
        if wanted is None or request.path.startswith("/upload/"):
            return forward(request)
        target = request.target.partition("?")[0].removesuffix("/compose")
        with alone:
            found = forward(Request("GET", target, HTTPMessage(), b""))
            generation = json.loads(found.body)["generation"] if found.status == 200 else "0"
            return forward(request) if wanted == generation else gcs_error(412, "Not met")

    return rule


def gcs_cache() -> Rule:
    """A public bucket: a download is kept unless its object says not to, whatever is asked."""
    kept: dict[tuple[str, str | None], Answer] = {}

    def rule(request: Request, forward: Forward) -> Answer:
        if request.query.get("alt") != "media":
            return forward(request)
        name = request.path, request.query.get("generation")
        if name not in kept:
            whole = HTTPMessage()
            whole["Accept-Encoding"] = "gzip"
            answer = forward(request._replace(headers=whole))
            if answer.status != 200 or "Cache-Control" in dict(answer.headers):
                return forward(request)
            answer.headers.append(("Cache-Control", "public, max-age=3600"))
            kept[name] = answer
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        if not (body := kept[name].body[int(first) : int(last) + 1 if last else None]):
            return gcs_error(416, "Range not satisfiable")
        return Answer(206, kept[name].headers, body, len(body))

    return rule


def s3_policy(*folders: str, denied: str = "", hides_absence: bool = False) -> Rule:
    """Grants objects and listings under FOLDER/* only, but no name that ends in `denied`."""
    prefixes = tuple(f"{folder.removeprefix('s3:/')}/" for folder in folders)

    def rule(request: Request, forward: Forward) -> Answer:
        place = request.path
        if "list-type" in request.query:
            place = f"{place.rstrip('/')}/{request.query.get('prefix', '')}"
        elif denied and place.endswith(denied):
            return s3_error(request, 403, "AccessDenied")
        if not place.startswith(prefixes):
            return s3_error(request, 403, "AccessDenied")
        answer = forward(request)
        if hides_absence and answer.status == 404 and request.method in ("GET", "HEAD"):
            return s3_error(request, 403, "AccessDenied")
        return answer

    return rule


def s3_directory_bucket(request: Request, forward: Forward) -> Answer:
    if not (request.query.get("prefix") or "/").endswith("/"):
        return s3_error(request, 400, "InvalidRequest")
    return forward(request)


def s3_equal_parts() -> Rule:
    """As R2: all parts have one size, but the last may be smaller."""
    uploads: dict[str, list[int]] = {}

    def rule(request: Request, forward: Forward) -> Answer:
        sizes = uploads.setdefault(request.query.get("uploadId", ""), [])
        if copied := request.headers["x-amz-copy-source-range"]:
            first, last = map(int, copied.removeprefix("bytes=").split("-"))
            sizes.append(last + 1 - first)
        elif "partNumber" in request.query:
            sizes.append(len(request.body))
        elif request.method == "POST" and any(size != max(sizes) for size in sizes[:-1]):
            return s3_error(request, 400, "InvalidPart")
        return forward(request)

    return rule


def requester_pays(bucket: str, billed: list[str]) -> Rule:
    """Notes in `billed` the path of every request that agrees to pay, whatever its bucket."""
    scheme, _, name = bucket.partition("://")

    def rule(request: Request, forward: Forward) -> Answer:
        agrees = request.headers["x-amz-request-payer"] == "requester"
        if agrees or request.query.get("userProject") == "my-project":
            billed.append(request.path)
        elif name in request.path:
            if scheme == "s3":
                return s3_error(request, 403, "AccessDenied")
            return gcs_error(400, "Bucket is a requester pays bucket but no user project provided.")
        return forward(request)

    return rule


def closed_to_credentials(bucket: str) -> Rule:
    """A public bucket, as a role sees it whose own policy names other buckets only."""
    name = bucket.partition("://")[2]

    def rule(request: Request, forward: Forward) -> Answer:
        if (name in request.path) == ("Authorization" in request.headers):
            return s3_error(request, 403, "AccessDenied")
        return forward(request)

    return rule
