"""What passes between the tuner and a worker: JSON fields and raw bytes, never pickles."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any


@dataclass(frozen=True)
class Message:
    fields: Mapping[str, Any]
    blobs: tuple[bytes, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @property
    def ok(self) -> bool:
        """Whether this is the reply to a request that succeeded."""
        return bool(self["status"] == "ok")


def success(*blobs: bytes, **fields: object) -> Message:
    return Message({"status": "ok", **fields}, blobs)


def failure(status: str, error: str, **fields: object) -> Message:
    return Message({"status": status, "error": error, **fields})


def send(connection: Connection, message: Message) -> None:
    connection.send_bytes(json.dumps([message.fields, len(message.blobs)]).encode())
    for blob in message.blobs:
        connection.send_bytes(blob)


def receive(connection: Connection) -> Message:
    fields, count = json.loads(connection.recv_bytes())
    return Message(fields, tuple(connection.recv_bytes() for _ in range(count)))
