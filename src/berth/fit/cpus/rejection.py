"""Kubelet's refusals, under its own codes but in words that say what would work."""

from berth.model.frozen import Value
from berth.model.resources import CPU, describe_amount
from berth.model.words import counted

TOPOLOGY = "TopologyAffinityError"
SMT = "SMTAlignmentError"
UNEXPECTED = "UnexpectedAdmissionError"

FREE_SOME = "free some, or ask for less"


class Rejection(Value, frozen=True):
    """Why kubelet would not admit a pod."""

    code: str
    rule: str
    """Nodes that break the same rule are counted together."""
    problem: str
    fix: str
    available: int = 0
    """The node with the most speaks for the others."""

    def __str__(self) -> str:
        return f"{self.problem}; {self.fix}"


class Rejected(Exception):
    """Carries a rejection out of a manager."""

    def __init__(self, rejection: Rejection) -> None:
        self.rejection = rejection


def amount_of(resource: str, amount: int) -> str:
    if resource == CPU:
        return counted(amount, "CPU")
    return describe_amount(resource, amount)


def numa_nodes(count: int) -> str:
    return "one NUMA node" if count == 1 else f"{count} NUMA nodes"


def only(count: int) -> str:
    return f"only {count:,} {'is' if count == 1 else 'are'}" if count else "none are"


def ask_for(*counts: int) -> str:
    """Advice that names those of the counts that are not zero."""
    named = " or ".join(f"{count:,}" for count in counts if count)
    return f"ask for {named}" if named else FREE_SOME
