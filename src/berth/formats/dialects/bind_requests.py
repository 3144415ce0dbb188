"""BindRequests, by which a scheduler hands a pod to KAI's binder."""

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields
from berth.model.fractions import GroupGrant
from berth.model.pod import Pod

API_VERSION, KIND = "scheduling.run.ai/v1alpha2", "BindRequest"


class Spec(Fields, frozen=True, rename={"node": "selectedNode", "groups": "selectedGPUGroups"}):
    """Where the pod is to go."""

    node: str = ""
    groups: tuple[str, ...] | None = None


class Status(Fields, frozen=True):
    """What the binder has made of it."""

    phase: str | None = None
    reason: str | None = None


class BindRequest(schema.Object, frozen=True):
    """It has its pod's name, and goes when the pod does."""

    spec: Spec = Spec()
    status: Status = Status()

    @property
    def pod_uid(self) -> str:
        owners = self.metadata.owner_references or ()
        return next((each.uid or "" for each in owners if each.kind == "Pod"), "")


def bind_request(pod: Pod, node: str, grant: GroupGrant) -> dict[str, object]:
    """As KAI's scheduler writes it."""
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {
            "name": pod.name,
            "namespace": pod.namespace,
            # A node's name may be too long for a label.
            "labels": {"selected-node": node} if len(node) < 64 else {},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
            ],
        },
        "spec": {
            "podName": pod.name,
            "selectedNode": node,
            "selectedGPUGroups": grant.groups,
            "receivedResourceType": "Fraction",
            "receivedGPU": {"count": len(grant.groups), "portion": f"{grant.percent / 100:.2f}"},
        },
    }
