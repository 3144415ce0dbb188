"""One look at a node: sysfs, kubelet's configuration, its checkpoints and its podresources API."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from berth.fit.cpus.admission import Kubelet, Usage
from berth.formats.errors import InputError
from berth.formats.kubelet.annotations import ANNOTATIONS, to_annotations, to_details
from berth.formats.kubelet.config_files import read_configuration, with_flags
from berth.formats.kubelet.kubelet import GATES, Configuration
from berth.machine.checkpoints import (
    Checkpoints,
    CheckpointUnreadable,
    Files,
    read_checkpoints,
    stamp,
)
from berth.machine.podresources import read_allocatable
from berth.machine.sysfs import discover
from berth.model.cpus import ByNuma, Machine, Report, Topology, Unreadable, by_numa, left_of
from berth.model.cpusets import format_set
from berth.model.frozen import of_type

log = logging.getLogger(__name__)

Annotations = dict[str, str | None]


class NodeInspector:
    """Reads this node's topology and kubelet's state, as annotations for the Node."""

    def __init__(
        self,
        root: Path,
        config: Sequence[Path],
        sysfs: Path,
        device_plugins: Path | None = None,
        flags: Sequence[Path] = (),
    ) -> None:
        """`config` and `flags` default to the files that kubeadm writes in `root`."""
        self._files = Files.under(root, device_plugins)
        self._root, self._config, self._flags, self._sysfs = root, config, flags, sysfs
        self._layout: tuple[Topology, Configuration] | None = None
        self._warning: str | None = None

    def stamp(self) -> object:
        """Differs once there is something new to see."""
        return stamp(self._files)

    def inspect(self, *, thorough: bool) -> Annotations:
        """The annotations that the Node should have. Raises if it is too soon to say.

        A wrong picture is worse than none, so a lasting fault takes all annotations away.
        """
        try:
            if thorough or self._layout is None:
                self._layout = None
                topology = discover(self._sysfs, as_kubelet=True)
                self._layout = topology, self._configuration()
            annotations = self._annotations(*self._layout)
            details = to_details(annotations)
            if unreadable := of_type(Unreadable, details):
                raise ValueError(unreadable.cause)
        except (InputError, OSError, ValueError) as error:
            self._layout = None
            self._warn(f"this node is left to be scheduled by quantity: {error}")
            return dict.fromkeys(ANNOTATIONS)
        machine = of_type(Machine, details)
        self._warn(Kubelet(machine).split_reservation() if machine else None)
        return annotations

    def _configuration(self) -> Configuration:
        config, flags = self._root / "config.yaml", self._root / "kubeadm-flags.env"
        # A kubelet may be set up by flags alone.
        usual = [config] if config.exists() or not self._flags else []
        given = read_configuration(self._config or usual)
        return with_flags(given, self._flags or filter(Path.exists, [flags]))

    def _annotations(self, topology: Topology, config: Configuration) -> Annotations:
        try:
            allocatable = read_allocatable(self._root)
        except OSError as error:
            self._layout = None  # Kubelet may come back with another configuration.
            raise CheckpointUnreadable(str(error)) from None
        checkpoints = read_checkpoints(self._files)
        if checkpoints.cpu_policy != (configured := config.cpu_manager_policy or "none"):
            raise ValueError(
                f"kubelet runs the {checkpoints.cpu_policy} CPU policy, but its configuration says"
                f" {configured}; if it is set by a flag, name its file with --kubelet-flags"
            )
        if offline := allocatable.cpus & ~topology.cpus:
            raise ValueError(f"CPUs {format_set(offline)} went offline after kubelet started")
        if allocatable.cpus & ~checkpoints.accounted:
            raise CheckpointUnreadable("kubelet's CPU checkpoint does not account for every CPU")
        # Kubelet's own word on the reservation also covers its flags, and its pick by quantity.
        reserved = topology.cpus & ~allocatable.cpus if configured == "static" else 0
        gates = {name: on for name, on in (config.feature_gates or {}).items() if name in GATES}
        config = replace(
            config,
            reserved_system_cpus=format_set(reserved) or None,
            kube_reserved=None,
            system_reserved=None,
            feature_gates=gates or None,
        )
        report = _report(allocatable.stock, checkpoints)
        return to_annotations(topology, config, allocatable.stock, report)

    def _warn(self, warning: str | None) -> None:
        if warning and warning != self._warning:
            log.warning("%s", warning)
        self._warning = warning


def _report(stock: Mapping[str, ByNuma], checkpoints: Checkpoints) -> Report:
    """Once pods have spanned NUMA nodes, kubelet's free memory need not follow from who is left."""
    usage = Usage.of(checkpoints.report.pods.values())
    surprising = {
        resource: free
        for resource, free in checkpoints.free_memory.items()
        if resource in stock and free != left_of(stock[resource], usage.numa.get(resource, ()))
    }
    return replace(checkpoints.report, free=by_numa(surprising))
