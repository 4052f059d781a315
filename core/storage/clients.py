"""A process's clients for one kind of store: one with credentials, and one without."""

import os
import threading
from typing import Protocol

from shardmill.storage import access
from shardmill.storage.store import Key, NoCredentialsError, Store


class Connect(Protocol):
    def __call__(self, *, anonymous: bool) -> Store: ...


class Clients:
    # Why there are no credentials. Looking for them takes seconds, so it is remembered.
    _lack: str
    _has_looked: bool

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._forget()
        # A forked child must not talk over its parent's connections, or inherit a held lock.
        os.register_at_fork(after_in_child=self._forget)

    def writer(self, key: Key) -> Store:
        try:
            with self._connecting:
                return self._client(anonymous=access.is_anonymous(key.bucket_url))
        except NoCredentialsError as error:
            raise OSError(str(error)) from None

    def reader(self, key: Key) -> Store:
        """Someone who has no credentials at all can still read what is public."""
        with self._connecting:
            if access.is_anonymous(key.bucket_url):
                return self._client(anonymous=True)
            if not self._has_looked:
                try:
                    self._client(anonymous=False)
                except NoCredentialsError as error:
                    self._lack = str(error)
                self._has_looked = True
            return self._client(anonymous=bool(self._lack))

    def explain(self, key: Key, refusal: PermissionError) -> PermissionError:
        """Adds to a refused read the setting that may allow it."""
        # The next request looks for credentials again, in case the advice has been taken.
        self._has_looked = False
        return PermissionError(f"{refusal} {self._lack or access.advice(key.bucket_url)}")

    def _client(self, *, anonymous: bool) -> Store:
        if anonymous not in self._clients:
            self._clients[anonymous] = self._connect(anonymous=anonymous)
            # Credentials that a write has found are for reads as well.
            self._lack = self._lack if anonymous else ""
        return self._clients[anonymous]

    def _forget(self) -> None:
        self._clients: dict[bool, Store] = {}
        self._connecting = threading.Lock()
        self._lack, self._has_looked = "", False
