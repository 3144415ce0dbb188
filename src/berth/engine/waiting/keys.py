"""What the pods of one parked group have in common."""

from collections.abc import Hashable
from typing import NamedTuple

from berth.engine.pod_group import PodGroupState
from berth.engine.room.reservation import Reservation
from berth.engine.room.reservations import ReservationRank
from berth.fit.ledger import Needs
from berth.queues.charges import QuotaNeed
from berth.queues.quota import Admission


class NoRoom(NamedTuple):
    """Admitted pods that the same nodes refuse."""

    needs: Needs
    standing: ReservationRank
    quota: Admission
    """Only where it refused a pod's real charge."""


class WithVictims(NamedTuple):
    """Pods whose reasons also speak of victims, and so hold only for those with equal rights."""

    refused: NoRoom | QuotaNeed | Reservation
    rights: Hashable


WaitKey = NoRoom | QuotaNeed | WithVictims | Reservation | PodGroupState
"""The others: pods that quota does not admit, the owner of kept room, and a gang's members."""
