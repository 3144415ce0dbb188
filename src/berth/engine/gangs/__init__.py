"""Pods that start together or not at all.

lifecycle   what the rest of the engine calls
members     keeps each gang's `PodGroupState` up to date; `deadlines` times it
cycle       one attempt: the gang is placed, preempts, or is told why not
"""
