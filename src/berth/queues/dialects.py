"""Which queue policy a configuration calls for."""

from collections.abc import Mapping

from berth.queues.applications import Applications
from berth.queues.policy import QueuePolicy
from berth.queues.yunikorn.policy import YuniKornPolicy


def policy_for(applications: Applications, capacity: Mapping[str, int]) -> QueuePolicy:
    dialect = YuniKornPolicy if applications.tree.has_file else QueuePolicy
    return dialect(applications, capacity)
