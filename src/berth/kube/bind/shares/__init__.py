"""Binding pods to cards that HAMi's device plugins serve.

node_locks  each node's locks, and the pods that await Allocate there
stages      a placement's turn at its node, then the lock, then the annotations; a gang's dry runs
"""
