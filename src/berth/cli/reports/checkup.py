"""`berth doctor --cluster`, for people."""

from itertools import groupby
from typing import TYPE_CHECKING

from berth.cli.common.terminal import echo, echo_table, safe, styled
from berth.model.words import counted

if TYPE_CHECKING:
    from berth.kube.doctor.report import Checkup, MissingRight


def echo_checkup(found: "Checkup", show_all: bool) -> None:
    rights, conflicts = found.missing_rights, found.conflicts
    verdict = f"{counted(len(rights), 'missing right')}, {counted(len(conflicts), 'conflict')}"
    colour = "red" if not found.is_healthy else "yellow" if found.unchecked else "green"
    gaps = f"; not checked: {', '.join(found.unchecked)}" * bool(found.unchecked)
    echo(styled(verdict + gaps, colour, bold=True) + "\n")
    rows = [
        [it.name, it.version or "-", it.where, it.followed or "nothing"] for it in found.installed
    ]
    echo_table(("INSTALLED", "VERSION", "WHERE", "BERTH FOLLOWS"), rows)
    if rights:
        alike = groupby(rights, lambda it: (it.who, _subject(it), it.purpose))
        rows = [
            [who, ", ".join(it.verb for it in each), what, why] for (who, what, why), each in alike
        ]
        echo()
        echo_table(("WHO", "MAY NOT", "WHAT", "NEEDED"), rows)
    for each in conflicts:
        echo(f"\nConflict: {safe(each.cause)}\nFix:      {safe(each.fix)}")


def _subject(right: "MissingRight") -> str:
    resource, slash, subresource = right.resource.partition("/")
    subject = f"{resource}.{right.group}".rstrip(".") + slash + subresource
    return f"{subject} {right.namespace}/{right.name}" if right.name else subject
