"""A dataset's folder whose every operation is a step, and which can be put back as it was."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from shardmill import storage
from shardmill.storage.local import LocalStorage
from shardmill.storage.objects import ObjectStorage
from shardmill.storage.s3 import S3Store

from support.builds import tree
from support.stepping import Operation, step

_LOCAL_READS = ("stat", "read", "fetch", "open")
_LOCAL_LISTINGS = ("is_folder", "children", "subfolders")
_LOCAL_WRITES = ("create", "write", "swap", "delete", "delete_version")


class Disk:
    def __init__(self, folder, monkeypatch):
        self.out = str(folder)
        # A power cut is not among the faults here.
        monkeypatch.setattr(os, "fsync", lambda _: None)
        operations = {
            **dict.fromkeys(_LOCAL_READS, lambda path, *_: ([path], [])),
            **dict.fromkeys(_LOCAL_LISTINGS, lambda path: ([f"{path}/"], [])),
            **dict.fromkeys(_LOCAL_WRITES, lambda path, *_: ([], [path])),
            "delete_folder": lambda path: ([], [f"{path}/"]),
            "link_if": lambda source, path, _: ([source], [path]),
            "concatenate": lambda path, parts: ([], [path, *_files_of(parts)]),
        }
        for name, touched in operations.items():
            monkeypatch.setattr(LocalStorage, name, self._stepped(name, touched))

    def files(self):
        return tree(self.out)

    def restore(self, files):
        shutil.rmtree(self.out, ignore_errors=True)
        for name, data in files.items():
            path = Path(self.out, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            # As old files would be, and as no file that an actor writes is.
            os.utime(path, (1, 1))

    def _stepped(self, name, touched):
        original = getattr(LocalStorage, name)

        def stepped(storage, path, *arguments, **keywords):
            reads, writes = touched(path, *arguments)
            operation = Operation(name, tuple(reads), tuple(writes))
            with step(operation) if path.startswith(self.out) else contextlib.nullcontext():
                return original(storage, path, *arguments, **keywords)

        return stepped


class Bucket:
    """On an S3 server, where each request is a step.

    With `replays`, a request goes to the server once for each state of the objects that it
    concerns. Whenever it comes again in that state, it gets the answer that the server gave.
    """

    def __init__(self, server, monkeypatch, replays):
        bucket = server.new_bucket()
        self.out = f"{bucket}/out"
        self._store, self._server = S3Store(anonymous=False), ObjectStorage(S3Store)
        self._objects, self._on_server, self._answers = {}, {}, {} if replays else None
        stepped = ObjectStorage(lambda **_: self)
        stepped.concurrency = 1
        # The lease is renewed by the clock. The protocol has to be safe without it anyway.
        stepped.lock = lambda *_: contextlib.nullcontext()
        monkeypatch.setattr(storage, "_object_storage", lambda _: stepped)

    def files(self):
        return {path.removeprefix(f"{self.out}/"): data for path, data in self._objects.items()}

    def restore(self, files):
        self._objects = {f"{self.out}/{name}": data for name, data in files.items()}

    def __getattr__(self, name):
        found = getattr(self._store, name)
        return (lambda *a, **k: self._request(name, *a, **k)) if callable(found) else found

    def _request(self, name, key, *arguments, **keywords):
        path, is_write = str(key), name in ("put", "delete")
        with step(Operation(name, *(((), (path,)) if is_write else ((path,), ())))):
            concerned = [each for each in self._objects if each.startswith(path)]
            state = sorted(concerned) if name == "page" else self._objects.get(path)
            request = hashlib.md5(repr([name, path, arguments, keywords, state]).encode()).digest()
            answers = {} if self._answers is None else self._answers
            if request not in answers:
                self._bring_up_to_date(path)
                answers[request] = self._ask(name, key, arguments, keywords, is_write)
            answer, content = answers[request]
            if is_write:
                _set(self._objects, path, content)
        if isinstance(answer, OSError):
            raise answer.with_traceback(None)
        return answer

    def _ask(self, name, key, arguments, keywords, is_write):
        try:
            answer = getattr(self._store, name)(key, *arguments, **keywords)
        except OSError as error:
            answer = error
        content = None
        if is_write:
            with contextlib.suppress(FileNotFoundError):
                content = self._server.read(str(key))
            _set(self._on_server, str(key), content)
        return answer, content

    def _bring_up_to_date(self, prefix):
        for path in [each for each in self._objects | self._on_server if each.startswith(prefix)]:
            if (data := self._objects.get(path)) != self._on_server.get(path):
                self._server.delete(path) if data is None else self._server.write(path, data)
                _set(self._on_server, path, data)


def _set(objects, path, content):
    objects.pop(path, None)
    if content is not None:
        objects[path] = content


def _files_of(parts):
    return [part.path for part in parts if not isinstance(part, bytes)]
