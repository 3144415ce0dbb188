"""Label selectors, for nodes, pods and namespaces alike."""

from collections.abc import Mapping
from typing import Literal

from berth.model import go_text
from berth.model.frozen import FrozenMap, Value

Labels = FrozenMap[str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class Requirement(Value, frozen=True):
    """A condition on the value of one label."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Judge the value of this requirement's label; None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1:
            return False
        try:
            number, bound = go_text.integer(value), go_text.integer(self.values[0])
        except ValueError:
            return False
        return number > bound if self.operator == "Gt" else number < bound

    def __str__(self) -> str:
        values = ",".join(self.values)
        single = len(self.values) == 1
        return {
            "In": f"{self.key}={values}" if single else f"{self.key} in ({values})",
            "NotIn": f"{self.key}!={values}" if single else f"{self.key} notin ({values})",
            "Exists": self.key,
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }[self.operator]


class Selector(Value, frozen=True):
    """All requirements must hold, so a selector without any matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(tuple(Requirement(key, "In", (labels[key],)) for key in sorted(labels)))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)

    def __str__(self) -> str:
        return "nothing" if self == NOTHING else ",".join(map(str, self.requirements)) or "any"


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In"),))
"""What Kubernetes makes of an absent `labelSelector`, or of an empty node selector term."""
