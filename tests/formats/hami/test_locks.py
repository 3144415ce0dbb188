"""What a lock's value says, when a pod counts as served, and the verdict on each lock."""

import msgspec
import pytest

from berth.formats.hami.locks import (
    NOTE,
    Verdict,
    Who,
    claimant,
    judge,
    likely_owner,
    read_locks,
    take,
)
from berth.formats.kubernetes import schema
from berth.model.vendors import DSMLU_LOCK, LOCKS, SHARED_LOCK
from tests.support.shares import share_pod

NOW, TIME = 1700000000.0, "2023-11-14T22:13:20Z"
GIVEN, LEFT = "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"
PHASE, ONE = "hami.io/bind-phase", "a,NVIDIA,1,0:;"
WAITING = {GIVEN: ONE, LEFT: ONE, PHASE: "allocating"}
UNASSIGNED = {"CAMBRICON_DSMLU_ASSIGHED": "false", "CAMBRICON_DSMLU_ASSIGNED": "false"}
SERVED_MLU = {"CAMBRICON_DSMLU_ASSIGHED": "true", "hami.io/cambricon-mlu-devices-allocated": ONE}


def pod(annotations=WAITING, on="n1", uid="u", created=TIME, **status):
    written = share_pod("p", {}, annotations=annotations, on=on, status=status)
    written["metadata"] |= {"uid": uid, "creationTimestamp": created}
    return claimant(msgspec.convert(written, schema.Pod))


def test_each_key_has_its_own_format_and_the_note_names_the_owner_of_both():
    written = take(LOCKS, Who("ns", "p"), "u", NOW + 0.9)
    assert (written[SHARED_LOCK.key], written[DSMLU_LOCK.key]) == (f"{TIME},ns,p", TIME)
    assert [lock[2:] for lock in read_locks(written)] == [(NOW, Who("ns", "p"), "u")] * 2


@pytest.mark.parametrize(
    ("value", "since", "owner"),
    [
        ("2023-11-15T06:13:20+08:00,ns,p", NOW, Who("ns", "p")),
        (TIME, NOW, None),
        (f"{TIME},ns", None, None),
        (f"{TIME},ns,../nodes", None, None),
        ("2023-11-14 22:13:20", None, None),
        ("2023-13-14T22:13:20Z", None, None),
        ("", None, None),
    ],
)
def test_values(value, since, owner):
    [lock] = read_locks({SHARED_LOCK.key: value, NOTE: "2020-01-01T00:00:00Z,ns,older,u"})
    assert (lock.since, lock.owner, lock.uid) == (since, owner, "")


@pytest.mark.parametrize(
    ("seen", "awaits", "served"),
    [
        (pod(), {SHARED_LOCK}, False),
        (pod(WAITING | {LEFT: ";;"}), set(), True),
        (pod(WAITING | {PHASE: "success"}), set(), True),
        (pod({GIVEN: ONE * 2, LEFT: f";{ONE};", PHASE: "success"}), {SHARED_LOCK}, False),
        (pod(WAITING | {PHASE: "failed"}), set(), False),
        (pod(phase="Running"), set(), True),
        (pod(containerStatuses=[{"name": "app0"}]), set(), True),
        (pod(UNASSIGNED | {"hami.io/cambricon-mlu-devices-to-allocate": ONE}), {DSMLU_LOCK}, False),
        (pod(UNASSIGNED | {"CAMBRICON_DSMLU_ASSIGHED": "true"}), set(), True),
        (pod(UNASSIGNED | WAITING), set(LOCKS), False),
        (pod({}), set(), False),
    ],
)
def test_what_a_pod_awaits(seen, awaits, served):
    assert (seen.awaits, seen.served) == (awaits, served)


@pytest.mark.parametrize(
    ("annotations", "bound_at", "owns"),
    [
        (UNASSIGNED, NOW - 9, True),
        (SERVED_MLU, NOW, True),
        (SERVED_MLU, NOW - 1, False),
        (WAITING, NOW, False),
    ],
)
def test_a_lock_without_a_name_is_put_down_only_to_a_pod_that_needed_it(
    annotations, bound_at, owns
):
    [lock] = read_locks({DSMLU_LOCK.key: TIME})
    seen = pod(annotations | {"hami.io/bind-time": str(int(bound_at))})
    assert likely_owner(lock, [seen]) == (seen if owns else None)


@pytest.mark.parametrize(
    ("owner", "noted", "age", "idle", "verdict"),
    [
        (pod(), True, 300, False, Verdict.HELD),
        (pod(), True, 301, False, Verdict.EXPIRED),
        (pod(), True, -301, False, Verdict.MALFORMED),
        (pod({}), False, 0, False, Verdict.HELD),
        (None, False, 0, False, Verdict.GONE),
        (pod(uid="namesake"), True, 0, False, Verdict.GONE),
        (pod({}, on=None, created="2023-11-14T22:13:30Z"), False, 10, False, Verdict.GONE),
        (pod(phase="Failed"), False, 0, False, Verdict.FAILED),
        (pod(WAITING | {LEFT: ";;"}), False, 0, False, Verdict.SERVED),
        (pod(UNASSIGNED | WAITING | {LEFT: ";;"}), True, 0, False, Verdict.SERVED),
        (pod(on="n2"), False, 0, False, Verdict.ABANDONED),
        (pod(on=None), False, 0, False, Verdict.HELD),
        (pod(on=None), True, 0, True, Verdict.ABANDONED),
    ],
)
def test_verdicts(owner, noted, age, idle, verdict):
    written = take([SHARED_LOCK], Who("default", "p"), "u", NOW)
    [lock] = read_locks(written if noted else written | {NOTE: None})
    assert judge(lock, "n1", owner, NOW + age, idle=idle) is verdict
