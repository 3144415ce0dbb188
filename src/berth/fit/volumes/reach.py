"""The nodes from which a volume can be used, and how to say that."""

import numpy as np

from berth.fit.columns import Mask, Memo
from berth.fit.labels import LabelFilter
from berth.fit.table import NodeTable
from berth.model.demand import NodeAffinity
from berth.model.selectors import NOTHING, Requirement
from berth.model.volumes import GA_LABELS, ZONE_LABELS, Reach


class Reaches(Memo[Reach, Mask]):
    """It must be cleared whenever nodes come, go or change their labels."""

    def __init__(self, table: NodeTable, labels: LabelFilter) -> None:
        super().__init__(self._nodes)
        self.table, self._labels = table, labels

    def _nodes(self, reach: Reach) -> Mask:
        nodes = self._labels.allowed[NodeAffinity(required=reach.terms)]
        if not reach.zones:
            return nodes
        domains, inside = self.table.domains, self.table.occupied.copy()
        for key, values in reach.zones.items():
            wanted, own = Requirement(key, "In", values), domains[key]
            successor = domains[GA_LABELS.get(key, key)]
            inside &= np.where(own.labelled, own.matching(wanted), successor.matching(wanted))
        zoned = np.logical_or.reduce([domains[key].labelled for key in ZONE_LABELS])
        within: Mask = nodes & (inside | ~zoned)
        return within


def describe(reach: Reach) -> str:
    parts = [str(Requirement(key, "In", values)) for key, values in reach.zones.items()]
    if reach.terms is not None:
        parts.insert(0, " or ".join(str(term.labels) for term in reach.terms) or str(NOTHING))
    return " and ".join(parts)
