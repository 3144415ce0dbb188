"""Evicting pods to make room for a job.

evictions    when a job may preempt, and the evictions and the nomination that follow
candidates   every pod that could be evicted, as arrays
units        those of them that one job may evict, in the units in which they would go
options      the sets of units that make room on a node, for all nodes at once
greedy       a valid set of victims, quickly
victims      the cheapest set: bounds, then `greedy`, then the solver
no_victims   the proofs that a job has none, kept until something could overturn them
"""
