"""Which ledger had a part in what, and each happening in a line."""

from berth.engine import messages
from berth.model.claims import Assumption, Claim
from tests.support.simulation.things import Job

LEDGERS = {
    "resources": ("OutOfcpu",),
    "labels": ("NodeAffinity",),
    "taints": ("TaintToleration", "NodeUnschedulable"),
    "ports": ("NodePorts",),
    "affinity": ("PodAffinity", "PodAntiAffinity", "ExistingPodAntiAffinity"),
    "spread": ("PodTopologySpread",),
    "gangs": ("GangDoesNotFit", "GangTopology"),
    "claims": ("OutOfDevices", "DeviceConstraint", "ClaimAllocatedElsewhere"),
    "shares": ("Card", "ResourceQuotaNotFit"),
    "cpus": ("SMTAlignmentError", "TopologyAffinityError"),
    "volumes": ("NoMatchingVolume", "VolumeInUse", "VolumeLimit", "VolumeNodeAffinity"),
    "quota": ("QueueQuotaExceeded", "MaxApplications"),
}
"""With the beginnings of their codes."""
INCURABLE = ("labels", "taints")
"""No eviction helps against these."""
_HOLDS = {"a preemptor's hold": ("RoomIsHeld",), "backfill's hold": ("RoomIsReserved",)}


def refusers(reasons):
    codes = [reason.refusal.code for reason in reasons]
    rows = (LEDGERS | _HOLDS).items()
    return [name for name, own in rows if any(code.startswith(own) for code in codes)]


def granters(cluster, placed):
    """The ledgers that could have refused this placement."""
    job, machine = cluster.job_of[placed.pod.uid], cluster.machines[placed.node]
    parts = {
        "resources": True,
        "labels": job.tier,
        "taints": machine.tainted,
        "ports": job.port,
        "affinity": job.apart or job.shuns or job.near,
        "spread": job.spread,
        "gangs": job.gang,
        "claims": job.gpus or job.nic,
        "shares": job.share,
        "cpus": job.pinned and machine.static,
        "volumes": job.disk,
        "quota": cluster.queue_file and cluster.queue_file.maxima.get(job.queue),
    }
    return [ledger for ledger, had_one in parts.items() if had_one]


def describe(happening):
    kind = type(happening).__name__
    match happening:
        case messages.PodSeen(pod):
            return f"{kind} {pod.uid} {pod.node or '-'} {'terminating' * pod.terminating}"
        case messages.NodeSeen(node):
            return f"{kind} {node.name} {node.details[1:2]}"
        case messages.ObjectSeen(Claim() | Assumption() as claim):
            devices = (
                [str(it.device) for it in claim.allocation.results] if claim.allocation else []
            )
            users = getattr(claim, "reserved_for", "")
            return f"{kind} {type(claim).__name__} {claim.key.name} {devices} {users}"
        case messages.QueuesSeen() | messages.Solve():
            return kind
        case messages.Solved(_, outcome):
            return f"{kind} {type(outcome.answer).__name__}"
        case messages.Placed(pod, node, allotments):
            return f"  {kind} {pod.uid} {node} {allotments}"
        case messages.Refused(pod, reasons, start):
            said = [f"{it.refusal.code}: {it.refusal.message}" for it in reasons]
            return f"  {kind} {pod.uid} {said} {start}"
        case messages.Evict(pod, why) | messages.Terminate(pod, why):
            return f"  {kind} {pod.uid} {why.message}"
        case messages.Withdrawn(pod) | messages.Nominated(pod):
            return f"  {kind} {pod.uid} {getattr(happening, 'node', '')}"
        case messages.GangChanged(gang, phase, bound, reservation=note):
            return f"  {kind} {gang.name} {phase} {bound} {note}"
        case Job(name, queue, cpu):
            fields = happening._asdict().items()
            stated = [f"{k}={v}" for k, v in fields if v != Job._field_defaults.get(k, v)]
            return f"{kind} {name} in {queue}, {cpu} cpu, {' '.join(stated)}"
    return str(happening)
