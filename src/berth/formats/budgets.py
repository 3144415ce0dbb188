"""Budgets of GPU hours, as a queue's property or annotation has them."""

import re

from berth.model.usage import GpuBudget, Period

_ENTRY = re.compile(
    r"(?:(?P<user>[^=\s]++) *+= *+)?"
    r"(?P<hours>[0-9]{1,9}(?:\.[0-9]{1,9})?) *+h? *+/ *+(?P<period>\w+)"
)
_PERIODS: dict[str, Period] = {"day": "day", "week": "week", "month": "month"}


def read_budgets(text: str) -> tuple[GpuBudget, ...]:
    """Such as `500/week, *=40/day, ada=100/day`. Raises ValueError."""
    budgets = []
    for entry in filter(None, map(str.strip, text.split(","))):
        found = _ENTRY.fullmatch(entry)
        if not (found and (period := _PERIODS.get(found["period"].lower()))):
            raise ValueError("expected [USER=]HOURS/day, /week or /month, joined by commas")
        budgets.append(GpuBudget(float(found["hours"]), period, found["user"] or ""))
    if len({(each.user, each.period) for each in budgets}) < len(budgets):
        raise ValueError("a period is given twice; write hours without a comma")
    return tuple(budgets)


def stops_jobs(when_spent: str) -> bool:
    if when_spent.lower() not in ("stop", "preemptible"):
        raise ValueError("expected stop or preemptible")
    return when_spent.lower() == "stop"
