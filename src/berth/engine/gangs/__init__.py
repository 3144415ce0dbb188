"""Pods that start together or not at all.

lifecycle   what the rest of the engine calls
pod group      what is known of one gang; `members` keeps it up to date, `deadlines` times it
cycle        one attempt: the gang is placed, preempts, or is told why not
"""
