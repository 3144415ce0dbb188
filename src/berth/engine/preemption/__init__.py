"""Evicting pods to make room for a job.

evictions    when a job may preempt, and the evictions and the nomination that follow
attempt      whom its rule lets one job evict, and the proof if that is not enough
no_victims   those proofs, kept until something could overturn them
candidates   every pod that could be evicted, as arrays
units        those that one job may evict, in the units in which they would go
victims      the cheapest set: bounds, then `greedy`, then `solver`
choices      a set of victims, confirmed on the real cache
sparing      leaves alone those that the job can do without
allowances   a bound for when budgets or guarantees let only a few go
options      the sets that make room on a node, for all nodes at once
"""
