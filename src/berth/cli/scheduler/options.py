"""The scheduler's flags as values."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import click
from yarl import URL

from berth.cli.common.inputs import cluster_options
from berth.cli.common.logs import log_level_option
from berth.cli.common.options import (
    COMPACTION_MODES,
    Decorator,
    policy_option,
    preemption_option,
    whole_number,
)
from berth.engine.api import RESERVE_AFTER, CompactionMode, PreemptionMode
from berth.formats.kubernetes.names import is_domain
from berth.formats.webhook.policy import Reach
from berth.kube.selectors import parse_selector
from berth.model.selectors import Selector
from berth.model.times import duration, format_duration
from berth.policies import PolicyName
from berth.web.access import read_token
from berth.web.tls import Certificate


class Address(NamedTuple):
    """Where a server listens."""

    host: str
    port: int


USUAL_ADDRESS = Address("127.0.0.1", 9080)


def kubernetes_name(text: str) -> str:
    if not is_domain(text):
        raise ValueError(f"{text!r} is not a Kubernetes name")
    return text


def kubernetes_names(text: str) -> frozenset[str]:
    return frozenset(kubernetes_name(name.strip()) for name in text.split(","))


def config_map(text: str) -> str:
    parts = text.split("/")
    if len(parts) != 2:
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return "/".join(map(kubernetes_name, parts))


def address(text: str) -> Address:
    try:
        url = URL.build(scheme="http", authority=text)
        if url.host and url.explicit_port is not None:
            return Address(url.host, url.explicit_port)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9080 or [::]:9080")


def lease_duration(text: str) -> int:
    """A Lease counts in whole seconds."""
    seconds = duration(text)
    if seconds not in range(2, 3601):
        raise ValueError(f'"{text}" is not a whole number of seconds from 2s to 1h')
    return int(seconds)


def token_file(text: str) -> Path:
    try:
        read_token(Path(text))
    except (OSError, ValueError) as error:
        raise ValueError(f"{text}: {getattr(error, 'strerror', error)}") from None
    return Path(text)


def certificate_in(folder: str) -> Certificate:
    try:
        return Certificate(Path(folder))
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else "they are no PEM pair"
        raise ValueError(f"{folder} must hold tls.crt and tls.key, but {cause}") from None


def _part(text: str) -> float:
    if not 0 <= (part := float(text)) <= 1:
        raise ValueError("must be from 0 to 1")
    return part


def _flag(help: str, metavar: str | None = None, type: object = None, **more: Any) -> Any:
    """A field that the flag of its name sets. Without a `metavar`, that flag takes no value."""
    more |= {"is_flag": not metavar, "show_default": bool(more.get("default"))}
    return field(metadata={"help": help, "metavar": metavar, "type": type, **more})


def _shared(option: Decorator = lambda command: command) -> Any:
    """A field that is set by a flag which other commands have too."""
    return field(metadata={"shared": option})


@dataclass(frozen=True)
class Options:
    """The flags of `berth scheduler`, in the order of its help."""

    kubeconfig: str | None = _shared(cluster_options)
    context: str | None = _shared()
    scheduler_name: tuple[str, ...] = _flag(
        "Place the pods with this schedulerName. May repeat. Default: berth; with --shadow, any.",
        "NAME",
        kubernetes_name,
        multiple=True,
    )
    node_selector: Selector = _flag(
        "Use only the nodes with these labels, written as for kubectl.",
        "SELECTOR",
        parse_selector,
        default="",
    )
    namespaces: frozenset[str] | None = _flag(
        "Place only these namespaces' pods.", "A,B", kubernetes_names
    )
    policy: PolicyName | None = _shared(policy_option)
    preemption: PreemptionMode = _shared(preemption_option)
    reserve_after: float = _flag(
        "Hold room for a job that has waited this long, even if no limit tells when it frees.",
        "TIME",
        duration,
        default=format_duration(RESERVE_AFTER),
    )
    compaction: CompactionMode = _flag(
        "With report, a blocked job says which moves would let it fit. With on, pods that allow it"
        " are moved, also off cordoned nodes.",
        "off|report|on",
        click.Choice(COMPACTION_MODES),
        default="report",
    )
    moves_per_job: int | None = _flag(
        "Move at most N pods for one job. Default: 20, or a twentieth of the pods if that is more.",
        "N",
        whole_number(0, 10**9),
    )
    moves_per_hour: int | None = _flag(
        "Move at most N pods in an hour. The default is the same.", "N", whole_number(0, 10**9)
    )
    empty_below: float = _flag(
        "Empty a node that is used to less than this part, such as 0.3, for an autoscaler.",
        "PART",
        _part,
        default=0,
    )
    autoscaler: bool = _flag(
        "Make stand-in pods that ask for nodes: for a gang's missing members, and for a pod that"
        " waits for a share, whole cores or reserved room."
    )
    beside_volcano: bool = _flag(
        "Volcano runs here too, so leave it to admit PodGroups that have no pods yet."
    )
    shadow: bool = _flag("Write nothing; report where Berth would differ.")
    listen: Address | None = _flag(
        "For health, metrics and reports. Default: 127.0.0.1:9080, or any port if that is taken.",
        "HOST:PORT",
        address,
    )
    tls: Certificate | None = _flag(
        "Serve those over HTTPS, with the tls.crt and tls.key in this folder.",
        "FOLDER",
        certificate_in,
    )
    token_file: Path | None = _flag(
        "Holds the bearer token for routes that show workloads.", "FILE", token_file
    )
    config_namespace: str | None = _flag(
        "Where yunikorn-configs and yunikorn-defaults are. Default: Berth's pod's, else yunikorn.",
        "NAME",
        kubernetes_name,
    )
    hami_config: str | None = _flag(
        "HAMi's device ConfigMap. Default: kube-system/hami-scheduler-device, if it exists.",
        "NAMESPACE/NAME",
        config_map,
    )
    volcano_config: str | None = _flag(
        "Volcano's scheduler ConfigMap. Default: volcano-system/volcano-scheduler-configmap.",
        "NAMESPACE/NAME",
        config_map,
    )
    webhook_tls: Certificate | None = _flag(
        "Serve the admission webhook, with the tls.crt and tls.key in this folder.",
        "FOLDER",
        certificate_in,
    )
    webhook_listen: Address = _flag(
        "Where the webhook is served.", "HOST:PORT", address, default="127.0.0.1:9443"
    )
    webhook_skip: frozenset[str] | None = _flag(
        "Namespaces that the webhook leaves alone, besides kube-system and the Lease's.",
        "A,B",
        kubernetes_names,
    )
    webhook_cards: bool = _flag(
        "Replace HAMi's webhook: route and check every pod that asks for a card."
    )
    lease_namespace: str = _flag(
        "Where the Lease is, by which replicas elect their leader.",
        "NAME",
        kubernetes_name,
        default="kube-system",
    )
    lease_name: str = _flag(
        "Replicas with one Lease are one scheduler.", "NAME", kubernetes_name, default="berth"
    )
    lease_duration: int = _flag(
        "How long a dead leader is waited for. A write may take a third of it.",
        "TIME",
        lease_duration,
        default="15s",
    )
    log_level: str = _shared(log_level_option)

    @property
    def names(self) -> tuple[str, ...]:
        return self.scheduler_name or (() if self.shadow else ("berth",))

    @property
    def reach(self) -> Reach | None:
        """Of the webhook, if there is one. Berth's own namespace is that of its Lease."""
        if self.webhook_tls is None:
            return None
        skipped = frozenset({"kube-system", self.lease_namespace, *(self.webhook_skip or ())})
        fence, authenticated = self.namespaces or frozenset(), self.webhook_tls.verifies_callers
        return Reach(self.names, skipped, fence, self.webhook_cards, authenticated)


def flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a flag for each field of `Options`."""
    for each in reversed(fields(Options)):
        name = f"--{each.name.replace('_', '-')}"
        command = (each.metadata.get("shared") or click.option(name, **each.metadata))(command)
    return command
