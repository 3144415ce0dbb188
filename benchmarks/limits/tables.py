"""All the cases, in the order of docs/reference/limits.md."""

from benchmarks.limits import claims, files, machine, plans, pods, queue_files, traces, webhook

PARTS = files, plans, pods, claims, queue_files, traces, machine, webhook
LIMITS = [case for part in PARTS for case in part.LIMITS]
GROWTH = [case for part in PARTS for case in part.GROWTH]
