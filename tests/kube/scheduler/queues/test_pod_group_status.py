"""Kubernetes' own PodGroup, which is newer than the API server that the other tests use."""

import pytest

from berth.engine.messages import GangChanged
from berth.formats.kubernetes.schema import Condition
from berth.formats.objects.pod_groups import PodGroupStatus
from berth.kube.scheduler.gangs.pod_groups import Progress, patch_for
from berth.model.gangs import Gang
from berth.model.refusal import Reason, Refusal

OLD, NEW = "PodGroupScheduled", "PodGroupInitiallyScheduled"
SHORT = (Reason(Refusal("GangDoesNotFit", "no room"), nodes=1),)
SAID = Condition(NEW, "False", "Unschedulable", "older words [GangDoesNotFit]")


@pytest.mark.parametrize(
    ("version", "phase", "reasons", "stands", "written"),
    [
        ("v1alpha2", "Running", (), (), (OLD, "True", "Scheduled")),
        ("v1beta1", "Running", (), (SAID,), (NEW, "True", "Scheduled")),
        ("v1beta1", "Admitted", SHORT, (), (NEW, "False", "Unschedulable")),
        ("v1beta1", "Admitted", SHORT, (SAID,), None),
        ("v1beta1", "Admitted", SHORT, (Condition(NEW, "True"),), None),
        ("v1beta1", "Admitted", (), (), None),
    ],
)
def test_its_condition(version, phase, reasons, stands, written):
    status = GangChanged(Gang("default", "podgroup/g", 2), phase, 0, None, reasons, None, ())
    api_version = f"scheduling.k8s.io/{version}"
    patch = patch_for(api_version, Progress(status, 0), PodGroupStatus(conditions=stands))
    condition = patch and patch["conditions"][0]
    assert (condition and (condition["type"], condition["status"], condition["reason"])) == written
