"""Run a kubeconfig's `exec` credential plugin, as cloud providers' kubeconfigs require."""

import asyncio
import contextlib
import os
import sys
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any

import msgspec

from berth.kube.api.errors import UNDECODABLE, ConfigError
from berth.kube.api.kubeconfig import Cluster, Plugin, read_file

_TIMEOUT = 300  # Seconds: a person may be logging in through a browser.
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(msgspec.Struct, rename="camel"):
    """The credentials that a plugin printed."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct):
    status: Issued


async def run_plugin(plugin: Plugin, cluster: Cluster) -> Issued:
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
