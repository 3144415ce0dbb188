"""A Job's deadline reaches its pods, in whichever order the two watches deliver them."""

import itertools

import msgspec
import pytest

from berth.formats.kubernetes import schema
from berth.formats.objects.pods import PodReader
from berth.kube.api import Ref
from berth.kube.watch.jobs import Jobs, StoredJob
from tests.support.objects import pod


def job(seconds, uid="job"):
    written = {
        "metadata": {"uid": uid},
        "spec": {"activeDeadlineSeconds": seconds},
        "status": {"startTime": "2030-01-01T13:00:00Z"},
    }
    return msgspec.convert(written, StoredJob)


class Watches:
    def __init__(self):
        self.deadlines, self.limits = Jobs(self.pod_seen), []

    def pod_seen(self, stored):
        self.deadlines.pod_seen(stored)
        self.limits.append(self.deadlines.applied(stored, PodReader().read(stored)).time_limit)

    def see(self, *objects):
        for each in objects:
            (self.pod_seen if isinstance(each, schema.Pod) else self.deadlines.job_seen)(each)
        return self


def member():
    written = pod("p", nodeName="n1") | {"status": {"startTime": "2030-01-01T13:10:00Z"}}
    owner = {"kind": "Job", "name": "train", "uid": "job", "controller": True}
    written["metadata"] |= {"uid": "pod", "ownerReferences": [owner]}
    return msgspec.convert(written, schema.Pod)


@pytest.mark.parametrize("order", list(itertools.permutations([job(3600), job(1, "x"), member()])))
def test_a_pod_has_what_was_left_of_its_jobs_time(order):
    assert Watches().see(*order).limits[-1] == 3000


def test_a_pod_is_read_again_only_when_the_deadline_changes():
    watches = Watches().see(job(3600), member(), job(3600), job(7200), job(None), job(900))
    watches.deadlines.job_gone(Ref("job", "default", "train"))
    watches.deadlines.pod_gone("pod")
    assert watches.see(job(60)).limits == [3000, 6600, None, 300, None]
