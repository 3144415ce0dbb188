"""Turn a kubeconfig's user into request headers and a TLS context, and keep them fresh."""

import asyncio
import base64
import contextlib
import math
import os
import ssl
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import msgspec

from berth.kube.api.errors import UNDECODABLE, ConfigError
from berth.kube.api.kubeconfig import Access, Cluster, Plugin, User, read_file
from berth.kube.heap import ExactReads

REREAD_SECONDS = 60.0
"""How often files are read again. Kubelet replaces a token minutes before it expires."""

_TIMEOUT = 300  # Seconds: a person may be logging in through a browser.
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"


class Identity(NamedTuple):
    """What a request needs to authenticate."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext


class _Pem(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


class Credentials:
    """A user's current `Identity`, renewed when it expires or is rejected."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._identity: Identity | None = None
        self._stale_at = 0.0
        self._pem: _Pem | None = None
        self._renewal: asyncio.Task[Identity] | None = None

    def fresh(self) -> Identity | None:
        return self._identity if time.monotonic() < self._stale_at else None

    async def renew(self) -> Identity:
        # All requests share one renewal, and one that gives up does not cancel it for the rest.
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._replace())
        return await asyncio.shield(self._renewal)

    def rejected(self, identity: Identity) -> None:
        """The server answered 401. A burst of those for one identity causes one renewal."""
        if identity is self._identity:
            self._stale_at = 0.0

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.gather(self._renewal, return_exceptions=True)

    async def _replace(self) -> Identity:
        try:
            self._identity, lifetime = await self._load()
        except ConfigError as error:
            if not self._identity or self._access.user.plugin:
                raise ConfigError(f"{self._access.origin}: {error}") from None
            lifetime = 1.0  # A file is being replaced; what it held is likely still good.
        self._stale_at = time.monotonic() + lifetime
        return self._identity

    async def _load(self) -> tuple[Identity, float]:
        cluster, user = self._access.cluster, self._access.user
        token = _read(user.token_file).decode(errors="replace").strip() or user.token.strip()
        pem = _Pem(
            cluster.certificate_authority_data or _read(cluster.certificate_authority),
            user.client_certificate_data or _read(user.client_certificate),
            user.client_key_data or _read(user.client_key),
        )
        lifetime = REREAD_SECONDS
        if user.token_file and not token:
            raise ConfigError(f"{user.token_file}: the token file is empty")
        if user.plugin and not (token or pem.certificate):
            issued = await run_plugin(user.plugin, cluster)
            token, expiry = issued.token, issued.expiration_timestamp
            pem = _Pem(
                pem.authority,
                issued.client_certificate_data.encode(),
                issued.client_key_data.encode(),
            )
            lifetime = max(expiry.timestamp() - time.time(), 1.0) if expiry else math.inf
        # Like kubectl, keep credentials off a connection that is not encrypted.
        headers = _headers(user, token if cluster.server.startswith("https:") else None)
        # Connections are pooled by TLS context, so a new one is made only when it must be.
        if self._identity and pem == self._pem:
            return Identity(headers, self._identity.tls), lifetime
        tls, self._pem = _tls(pem, verify=not cluster.insecure_skip_tls_verify), pem
        return Identity(headers, tls), lifetime


def _read(path: str) -> bytes:
    return read_file(path) if path else b""


def _headers(user: User, token: str | None) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if token:
        headers.append(("Authorization", f"Bearer {token}"))
    elif token is not None and user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        headers.append(("Authorization", f"Basic {pair}"))
    for name, value in headers:
        if not value.isprintable():
            raise ConfigError(f"the value for {name} holds a line break or control character")
    return tuple(header for header in headers if header[1])


def _tls(pem: _Pem, *, verify: bool) -> ssl.SSLContext:
    # Not `create_default_context`: from Python 3.13 it refuses many clusters' own authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.sslobject_class = ExactReads
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not pem.authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=pem.authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise ConfigError("certificate-authority holds no PEM certificate") from None
    if pem.certificate or pem.key:
        try:
            with tempfile.NamedTemporaryFile() as file:  # `ssl` takes keys only from files.
                Path(file.name).write_bytes(pem.certificate + b"\n" + pem.key)
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise ConfigError("the client certificate and key are not a PEM pair") from None
        except OSError as error:
            raise ConfigError(f"cannot load the client key: {error}") from None
    return context


class Issued(msgspec.Struct, rename="camel"):
    """The credentials that a plugin printed."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct):
    status: Issued


async def run_plugin(plugin: Plugin, cluster: Cluster) -> Issued:
    """Run a kubeconfig's `exec` credential plugin, as cloud providers' kubeconfigs require."""
    what = f"credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ConfigError(f"{what} needs a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _describe(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environ = os.environ | {variable.name: variable.value for variable in plugin.env}
    environ["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environ,
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if sys.stderr.isatty() else PIPE,  # A person must see its prompts.
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"{what}: {cause}. {plugin.install_hint}") from None
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), _TIMEOUT)
    except TimeoutError:
        raise ConfigError(f"{what} gave no answer in {_TIMEOUT} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        said = (complaint or b"")[-400:].decode(errors="replace")
        raise ConfigError(f"{what} exited with status {process.returncode}. {said}")
    try:
        issued = msgspec.json.decode(output, type=_ExecCredential).status
    except UNDECODABLE as error:
        raise ConfigError(f"{what} printed no ExecCredential: {error}") from None
    if not issued.token and not issued.client_certificate_data:
        raise ConfigError(f"{what} gave neither a token nor a certificate")
    return issued


def _describe(cluster: Cluster) -> dict[str, Any]:
    authority = cluster.certificate_authority_data
    if not authority and cluster.certificate_authority:
        authority = read_file(cluster.certificate_authority)
    extensions = {entry.name: entry.extension for entry in cluster.extensions}
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": extensions.get(_CONFIG_EXTENSION),
    }
    return {key: value for key, value in fields.items() if value}
