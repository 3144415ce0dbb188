"""Cards that pods share by memory and cores.

    ledger ─┬─ inventory ── table   what is taken of each card: exactly, and as arrays
            ├─ choice               which cards a pod gets on one node
            ├─ limits               how many copies they could hold
            ├─ predicates           why it gets none
            └─ quota                what its namespace has left

The arrays settle most nodes either way. The few on which a pod's containers compete for the same
cards are tried one by one, and the answers kept until the node changes. So the screen is exact.
"""

from berth.fit.shares.ledger import ShareLedger

__all__ = ["ShareLedger"]
