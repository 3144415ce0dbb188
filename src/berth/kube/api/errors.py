"""What can go wrong between Berth and a cluster. Every message is one printable line."""

import contextlib
from http import HTTPStatus
from typing import Self

import msgspec

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""All that msgspec raises of bad bytes."""
_LONGEST_MESSAGE = 1000


class ClusterError(Exception):
    """Any failure to reach or use a cluster."""

    def __init__(self, message: str) -> None:
        # Servers and plugins supply parts of it, and it ends up in terminals and logs.
        printable = "".join(c if c.isprintable() else " " for c in message[:_LONGEST_MESSAGE])
        super().__init__(" ".join(printable.split()))


class ConfigError(ClusterError):
    """The kubeconfig, or something that it names, is unusable."""


class _Details(msgspec.Struct, rename="camel"):
    retry_after_seconds: float | None = None


class _ListMeta(msgspec.Struct, rename={"next_page": "continue"}):
    next_page: str = ""


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None
    metadata: _ListMeta = msgspec.field(default_factory=_ListMeta)


class ApiError(ClusterError):
    """A request failed."""

    status = 0
    """The HTTP status, or 0 if no answer came."""
    reason = ""
    """The API server's own word for it, such as `Conflict` or `AlreadyExists`."""
    retry_after: float | None = None
    next_page = ""
    """With 410 for a page of a list: a token that goes on, at a later version."""

    def __init__(self, message: str, *, uncertain: bool = False) -> None:
        super().__init__(message)
        self.uncertain = uncertain
        """The server may have acted, or may yet. If false, the request surely had no effect."""

    @property
    def cause(self) -> str:
        """The message without the request, which names the server."""
        return str(self).partition(": ")[2]

    @property
    def outdated(self) -> bool:
        """The object has changed or gone since it was read."""
        return self.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)

    @property
    def outcome(self) -> str:
        """In one word, for metrics."""
        return "uncertain" if self.uncertain else "outdated" if self.outdated else "refused"

    @classmethod
    def from_reply(cls, what: str, body: bytes, status: int = 0, retry_after: str = "") -> Self:
        """Read a `Status`, or whatever a load balancer sent in its place."""
        try:
            said = msgspec.json.decode(body, type=_Status)
        except UNDECODABLE:
            said = _Status(message=body[:200].decode(errors="replace"))
        status = status or said.code
        # A server error or a timeout may be reported while etcd is still committing the write.
        uncertain = status >= 499 or status == HTTPStatus.REQUEST_TIMEOUT
        error = cls(f"{what}: {status} {said.message or said.reason}", uncertain=uncertain)
        error.status, error.reason, error.next_page = status, said.reason, said.metadata.next_page
        error.retry_after = said.details.retry_after_seconds if said.details else None
        with contextlib.suppress(ValueError):
            error.retry_after = int(retry_after)
        return error
