"""HAMi's wire protocol, as its device plugins speak it.

config         HAMi's device ConfigMap   ─► vendor rows
registration   a node's annotations      ─► Cards
asks           a pod's limits            ─► Shares, or why they are refused
records        a pod's annotations      ◄─► ShareGrant
reading        asks and records, cached, for the pod reader; a ResourceQuota's ShareQuota
webhook        what admission adds to a new pod
locks          node locks, and what is to be done about each
"""
