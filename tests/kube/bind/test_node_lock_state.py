"""When the next pod may take a node's locks."""

import pytest

from berth.formats.hami.locks import Claimant, Who, take
from berth.formats.kubernetes import schema
from berth.kube.bind.shares.node_locks import NodeLockState
from berth.model.vendors import DSMLU_LOCK, SHARED_LOCK

WHO = Who("default", "p")
SERVED = {"u": Claimant(WHO, "u", "n1", served=True)}


@pytest.mark.parametrize(
    ("held", "pods", "wanted", "free"),
    [
        (SHARED_LOCK, SERVED, SHARED_LOCK, False),
        (SHARED_LOCK, {}, DSMLU_LOCK, True),
        (DSMLU_LOCK, SERVED, SHARED_LOCK, True),
        (DSMLU_LOCK, {}, SHARED_LOCK, False),
    ],
)
def test_the_note_stays_while_it_alone_shows_that_a_locks_owner_is_gone(held, pods, wanted, free):
    node = schema.Metadata(annotations=take([held], WHO, "u", 1e9))
    assert NodeLockState("n1", node, pods).is_free({wanted}, node) == free
