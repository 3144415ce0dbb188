"""The scheduler's flags as values."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from berth.engine.api import PreemptionMode
from berth.formats.kubernetes.names import is_domain
from berth.formats.webhook.policy import Reach
from berth.model.selectors import Selector
from berth.model.times import duration
from berth.policies import PolicyName
from berth.web.access import read_token
from berth.web.tls import Certificate


class Address(NamedTuple):
    """Where a server listens."""

    host: str
    port: int


USUAL_ADDRESS = Address("127.0.0.1", 9080)


@dataclass(frozen=True)
class Options:
    """The flags of `berth scheduler`, checked."""

    kubeconfig: str | None
    context: str | None
    scheduler_name: tuple[str, ...]
    node_selector: Selector
    namespaces: frozenset[str] | None
    policy: PolicyName | None
    preemption: PreemptionMode
    autoscaler: bool
    beside_volcano: bool
    reserve_after: float
    shadow: bool
    listen: Address | None
    tls: Certificate | None
    token_file: Path | None
    config_namespace: str | None
    hami_config: str | None
    webhook_tls: Certificate | None
    webhook_listen: Address
    webhook_skip: frozenset[str] | None
    webhook_cards: bool
    lease_namespace: str
    lease_name: str
    lease_duration: int
    log_level: str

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
