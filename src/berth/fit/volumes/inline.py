"""Disks that are written in a pod, which a node mounts for one writer or for any readers."""

from berth.fit.conflicts import ConflictLedger
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.volumes import DiskMount, InlineDisks


class InlineDiskLedger(ConflictLedger[DiskMount]):
    """Keeps a writer of an inline disk apart from its other users."""

    code, noun = "DiskConflict", "the disk"

    def need(self, pod: Pod) -> tuple[DiskMount, ...] | None:
        disks = of_type(InlineDisks, pod.details) if pod.details else None
        return (disks.mounts or None) if disks else None

    def subject(self, use: DiskMount) -> tuple[str, str]:
        return use.kind, use.name

    def clash(self, one: DiskMount, other: DiskMount) -> bool:
        return not (one.shared and other.shared)
