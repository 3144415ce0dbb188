"""Who may see the routes that show workloads."""

import hmac
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def read_token(file: Path) -> bytes:
    """Raises OSError, or ValueError for a file that holds no token."""
    if token := file.read_bytes().removeprefix(b"\xef\xbb\xbf").strip():
        return token
    raise ValueError("it is empty")


def bearer_token(request: web.Request) -> bytes:
    """Empty if there is none."""
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    return offered.strip().encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""


def unauthorized() -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(
        text="this route needs a bearer token\n", headers={"WWW-Authenticate": "Bearer"}
    )


class Guard:
    """Checks a request's credentials."""

    def __init__(self, host: str, token_file: Path | None) -> None:
        self._on_loopback, self._token_file = is_loopback(host), token_file

    def admit(self, request: web.Request) -> None:
        """Raise the HTTP error that turns the request away, if it is to be turned away."""
        if self._token_file:
            self._check_token(request, self._token_file)
        elif not self._on_loopback:
            raise web.HTTPForbidden(
                text="off loopback, this route is closed without --token-file\n"
            )
        elif not is_loopback(_named_host(request)):
            # A web page can point its own name at 127.0.0.1, but cannot change this header.
            raise web.HTTPForbidden(text="ask for localhost or a loopback address\n")

    def admits(self, request: web.Request) -> bool:
        try:
            self.admit(request)
        except web.HTTPError:
            return False
        return True

    def _check_token(self, request: web.Request, file: Path) -> None:
        try:
            token = read_token(file)  # Each time, so that it can be rotated.
        except (OSError, ValueError):
            raise web.HTTPServiceUnavailable(text="the token file cannot be read\n") from None
        if not hmac.compare_digest(bearer_token(request), token):
            raise unauthorized()


def _named_host(request: web.Request) -> str | None:
    try:
        return request.url.host
    except ValueError:
        return None
