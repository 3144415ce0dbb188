"""The part of a KubeletConfiguration that decides admission, judged as kubelet judges it."""

from typing import TypeVar, get_args

import msgspec

from berth.formats.kubernetes import schema
from berth.model.cpus import Rules, Topology, TopologyPolicy
from berth.model.cpusets import format_set, parse_set
from berth.model.go_text import BOOLEANS
from berth.model.quantities import to_millis
from berth.model.resources import CPU

Word = TypeVar("Word", bound=str)

FULL_CORES = "full-pcpus-only"
ACROSS_NUMA = "distribute-cpus-across-numa"
ACROSS_CORES = "distribute-cpus-across-cores"
BY_SOCKET = "align-by-socket"
BY_CACHE = "prefer-align-cpus-by-uncorecache"
STRICT_RESERVATION = "strict-cpu-reservation"
CLOSEST_NUMA = "prefer-closest-numa-nodes"
MOST_NUMA = "max-allowable-numa-nodes"

_CPU_ALPHA, _CPU_BETA = "CPUManagerPolicyAlphaOptions", "CPUManagerPolicyBetaOptions"
_TOPOLOGY_BETA = "TopologyManagerPolicyBetaOptions"
GATES = (_CPU_ALPHA, _CPU_BETA, _TOPOLOGY_BETA, "AllAlpha", "AllBeta")

# Each option, and the feature gate that it needs.
_CPU_OPTIONS = {
    FULL_CORES: None,
    ACROSS_NUMA: _CPU_BETA,
    STRICT_RESERVATION: _CPU_BETA,  # It changes only the shared pool, so no rule follows from it.
    BY_CACHE: _CPU_BETA,
    BY_SOCKET: _CPU_ALPHA,
    ACROSS_CORES: _CPU_ALPHA,
}
_TOPOLOGY_OPTIONS = {CLOSEST_NUMA: None, MOST_NUMA: _TOPOLOGY_BETA}
_CONFLICTS = (
    (FULL_CORES, ACROSS_CORES),
    (ACROSS_NUMA, ACROSS_CORES),
    (BY_CACHE, ACROSS_CORES),
    (BY_CACHE, ACROSS_NUMA),
)
_USUAL_MOST_NUMA = 8


class Configuration(schema.Fields, frozen=True):
    """Kubelet's settings for its CPU, memory and topology managers."""

    cpu_manager_policy: str | None = None
    cpu_manager_policy_options: dict[str, str] | None = None
    topology_manager_policy: str | None = None
    topology_manager_scope: str | None = None
    topology_manager_policy_options: dict[str, str] | None = None
    memory_manager_policy: str | None = None
    reserved_system_cpus: str | None = msgspec.field(default=None, name="reservedSystemCPUs")
    kube_reserved: schema.ResourceList | None = None
    system_reserved: schema.ResourceList | None = None
    feature_gates: dict[str, bool] | None = None


def to_rules(config: Configuration, topology: Topology) -> Rules:
    """Raises ValueError for a configuration that kubelet would not start with on this machine."""
    _one_of("memoryManagerPolicy", config.memory_manager_policy, ("None", "Static"))
    static = _one_of("cpuManagerPolicy", config.cpu_manager_policy, ("none", "static")) == "static"
    policies: tuple[TopologyPolicy, ...] = get_args(TopologyPolicy)
    policy = _one_of("topologyManagerPolicy", config.topology_manager_policy, policies)
    scope = _one_of("topologyManagerScope", config.topology_manager_scope, ("container", "pod"))
    if config.cpu_manager_policy_options and not static:
        raise ValueError("cpuManagerPolicyOptions need the static cpuManagerPolicy")
    options = _cpu_options(config)
    if BY_SOCKET in options and policy == "single-numa-node":
        raise ValueError(f"{BY_SOCKET} cannot be used with the {policy} policy")
    if BY_SOCKET in options and len(topology.sockets) > sum(bool(c) for _, c in topology.numa):
        raise ValueError(f"{BY_SOCKET} cannot be used with more sockets than NUMA nodes")
    reserved = parse_set(config.reserved_system_cpus or "")
    if reserved & ~topology.cpus:
        named, online = format_set(reserved), format_set(topology.cpus)
        raise ValueError(f"reservedSystemCPUs {named} are not all among the online CPUs {online}")
    return Rules(
        static=static,
        reserved=reserved,
        reserved_count=_reserved_count(config, topology) if static and not reserved else 0,
        full_cores=FULL_CORES in options,
        across_numa=ACROSS_NUMA in options,
        across_cores=ACROSS_CORES in options,
        by_socket=BY_SOCKET in options,
        by_cache=BY_CACHE in options,
        policy=policy,
        pod_scope=scope == "pod",
        closest_numa=policy != "none" and _prefers_closest(config, topology),
    )


def _one_of(field: str, value: str | None, allowed: tuple[Word, ...]) -> Word:
    """The first that is allowed is the default."""
    for each in allowed:
        if value in (each, "", None):
            return each
    raise ValueError(f'{field} must be {" or ".join(allowed)}, not "{value!s:.40}"')


def _cpu_options(config: Configuration) -> set[str]:
    given = config.cpu_manager_policy_options or {}
    _check_available(config, given, _CPU_OPTIONS)
    options = {name for name, text in given.items() if _boolean(name, text)}
    for one, other in _CONFLICTS:
        if one in options and other in options:
            raise ValueError(f"{one} and {other} cannot be used together")
    return options


def _prefers_closest(config: Configuration, topology: Topology) -> bool:
    given = config.topology_manager_policy_options or {}
    _check_available(config, given, _TOPOLOGY_OPTIONS)
    most = given.get(MOST_NUMA, str(_USUAL_MOST_NUMA)).removeprefix("+")
    if not (most.isascii() and most.isdigit() and len(most) < 19) or int(most) < _USUAL_MOST_NUMA:
        raise ValueError(f"{MOST_NUMA} must be a whole number of {_USUAL_MOST_NUMA} or more")
    if len(topology.numa) > int(most):
        raise ValueError(f"a topology policy cannot be used with more than {most} NUMA nodes")
    closest = _boolean(CLOSEST_NUMA, given.get(CLOSEST_NUMA, "false"))
    if closest and not topology.distances:
        raise ValueError(f"{CLOSEST_NUMA} needs the distances between NUMA nodes")
    return closest


def _check_available(
    config: Configuration, given: dict[str, str], known: dict[str, str | None]
) -> None:
    gates = config.feature_gates or {}
    for name in given:
        if name not in known:
            raise ValueError(f'"{name:.60}" is not an option; there are {", ".join(known)}')
        gate = known[name]
        usual = gates.get("AllAlpha", False) if gate == _CPU_ALPHA else gates.get("AllBeta", True)
        if gate and not gates.get(gate, usual):
            raise ValueError(f"{name} needs the feature gate {gate}")


def _boolean(option: str, text: str) -> bool:
    if text not in BOOLEANS:
        raise ValueError(f'{option} must be "true" or "false", not "{text:.40}"')
    return BOOLEANS[text]


def _reserved_count(config: Configuration, topology: Topology) -> int:
    parts = [to_millis((r or {}).get(CPU)) for r in (config.kube_reserved, config.system_reserved)]
    count = -(-sum(parts) // 1000)
    if min(parts) < 0 or not count:
        raise ValueError("the static policy needs reservedSystemCPUs, or a reserved cpu quantity")
    if count > topology.cpus.bit_count():
        raise ValueError(f"{count:,} CPUs are reserved, of {topology.cpus.bit_count():,}")
    return count
