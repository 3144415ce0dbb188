"""Binding a placement's volume claims, before anything else is done about it.

stage    holds a placement until its claims are bound
binder   has one claim bound

Nothing that is written is taken back: the engine reads it back, and sends the pod to the same
place next time.
"""
