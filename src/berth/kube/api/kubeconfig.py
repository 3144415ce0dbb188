"""Find the cluster, the user and the proxy, by kubectl's rules.

`kubernetes_asyncio.config` does not serve: it takes seconds to import, lets the last file's
`current-context` win, reads a token file only once, and ignores impersonation.
"""

import contextlib
import io
import os
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field
from yarl import URL

from berth.formats.documents.reader import only_document
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.kube.api.errors import ConfigError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LARGEST_FILE = 16 << 20
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

T = TypeVar("T")


class Extension(Struct):
    """An entry of a cluster's `extensions`."""

    name: str
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    """A kubeconfig's `cluster`: where the API server is, and how to trust it."""

    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(Struct):
    """An environment variable for a credential plugin."""

    name: str
    value: str = ""


class Plugin(Struct, rename="camel"):
    """A user's `exec` entry: the command that issues credentials."""

    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProvider(Struct):
    """A user's legacy `auth-provider` entry."""

    name: str


class User(Struct, rename="kebab"):
    """A kubeconfig's `user`: how to authenticate."""

    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    plugin: Plugin | None = field(default=None, name="exec")
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class Access(Struct):
    """The cluster, user and namespace that were chosen."""

    origin: str
    """Where this came from, for messages."""
    cluster: Cluster
    user: User
    namespace: str = ""
    """The context's or, in a pod, the pod's own."""
    in_cluster: bool = False


class _Context(Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    name: str
    cluster: dict[str, Any] = {}
    context: dict[str, Any] = {}
    user: dict[str, Any] = {}


class _File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] = []
    contexts: list[_Entry] = []
    users: list[_Entry] = []


def find_access(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    *,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT,
) -> Access:
    """Use `kubeconfig`, else $KUBECONFIG, else ~/.kube/config, else this pod's service account."""
    if kubeconfig:
        return _select([Path(kubeconfig)], context)
    listed = environ.get("KUBECONFIG") or f"{environ.get('HOME', '~')}/.kube/config"
    paths = [Path(name) for name in listed.split(os.pathsep) if name]
    if present := [path for path in paths if os.access(path, os.F_OK)]:
        return _select(present, context)
    if "KUBERNETES_SERVICE_HOST" in environ and not context:
        return _in_cluster(environ, service_account)
    raise ConfigError(f"no kubeconfig at {listed}; name one with --kubeconfig")


def read_file(path: str | Path) -> bytes:
    """A kubeconfig, or a file that one names."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    if len(data) > _LARGEST_FILE:
        raise ConfigError(f"{path}: larger than {_LARGEST_FILE >> 20} MiB")
    return data


def _in_cluster(environ: Mapping[str, str], folder: Path) -> Access:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Access(
        "this pod's service account",
        Cluster(server, certificate_authority=str(folder / "ca.crt")),
        User(token_file=str(folder / "token")),
        read_file(folder / "namespace").decode().strip(),
        in_cluster=True,
    )


def _select(paths: list[Path], name: str | None) -> Access:
    files = {path: _parse(path) for path in paths}
    origin = ", ".join(map(str, paths))

    def entry(section: str, wanted: str, shape: type[T]) -> T:
        """The first file to define a name wins. Entries that go unused may be anything."""
        names: list[str] = []
        for path, file in files.items():
            for candidate in getattr(file, f"{section}s"):
                if candidate.name == wanted:
                    fields = _anchored(getattr(candidate, section), path.absolute().parent)
                    return _convert(fields, shape, f"{path}: {section} {wanted!r}")
                names.append(candidate.name)
        raise ConfigError(f"{origin}: no {section} {wanted!r}; found: {', '.join(names) or 'none'}")

    name = name or next((f.current_context for f in files.values() if f.current_context), "")
    if not name:
        raise ConfigError(f"{origin}: no current-context; name one with --context")
    context = entry("context", name, _Context)
    cluster = entry("cluster", context.cluster, Cluster)
    user = entry("user", context.user, User) if context.user else User()
    if "://" not in cluster.server:
        cluster.server = f"https://{cluster.server}"
    access = Access(f"{origin}: context {name!r}", cluster, user, context.namespace)
    if problem := _problem(cluster, user):
        raise ConfigError(f"{access.origin}: {problem}")
    return access


def _parse(path: Path) -> _File:
    try:
        document = only_document(Text.read(str(path), io.BytesIO(read_file(path)), _LARGEST_FILE))
        fields = document.decode(dict[str, Any]) if document else {}
    except InputError as error:
        raise ConfigError(str(error)) from None
    return _convert(_without_nulls(fields), _File, f"{path}: not a kubeconfig")


def _without_nulls(value: Any) -> Any:
    """As in Go, a null field is an absent one: kubectl writes `args: null` and `users: null`."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _convert(document: object, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{where}: {error}") from None


def _anchored(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Resolve paths against the file that holds them, and unwrap base64 that spans lines."""

    def anchor(key: str, value: Any) -> Any:
        if key == "exec" and isinstance(value, dict):
            return _anchored(value, folder)
        if not isinstance(value, str) or not value:
            return value
        if key in _PATH_FIELDS or (key == "command" and os.sep in value):
            return str(folder / value)
        return "".join(value.split()) if key.endswith("-data") else value

    return {key: anchor(key, value) for key, value in fields.items()}


def _problem(cluster: Cluster, user: User) -> str | None:
    if not _is_web_address(cluster.server):
        return f"server {cluster.server!r} is not an http or https URL"
    if cluster.tls_server_name and not _is_host(cluster.tls_server_name):
        return f"tls-server-name {cluster.tls_server_name!r} is not a host name"
    if cluster.insecure_skip_tls_verify and (
        cluster.certificate_authority or cluster.certificate_authority_data
    ):
        return "insecure-skip-tls-verify contradicts certificate-authority"
    if user.auth_provider:
        return f"auth-provider {user.auth_provider.name!r} is not supported; use an exec plugin"
    return None


def _is_web_address(text: str) -> bool:
    try:
        url = URL(text)
        return url.scheme in ("http", "https") and _is_host(url.host or "")
    except ValueError:
        return False


def _is_host(name: str) -> bool:
    """Sockets and TLS raise on a name that they cannot encode."""
    try:
        return name.isprintable() and bool(name.encode("idna"))
    except UnicodeError:
        return False


def choose_proxy(access: Access, environ: Mapping[str, str] = os.environ) -> URL | None:
    """As kubectl does: `proxy-url`, else the environment's."""

    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name, "")

    server, proxy = URL(access.cluster.server), access.cluster.proxy_url
    if not proxy:
        exempt = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
        if not any(_covers(entry.strip(), server) for entry in exempt):
            proxy = variable(f"{server.scheme}_proxy")
    if not proxy:
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not _is_web_address(proxy):  # Its text may hold a password.
        raise ConfigError(f"{access.origin}: the proxy must be an http or https URL")
    return URL(proxy)


def _covers(entry: str, server: URL) -> bool:
    """The standard library's version knows no address ranges, which clusters rely on."""
    host = server.host or ""
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    domain = entry.removesuffix(f":{server.port}").removeprefix("*")
    return entry == "*" or host == domain or host.endswith(f".{domain.removeprefix('.')}")
