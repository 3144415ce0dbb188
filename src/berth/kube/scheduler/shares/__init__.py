"""What HAMi's device plugins need between placements. `kube.bind.shares` has the placements.

controller        joins the rest up for the driver, and asks plugins whether they are alive
lock_reconciler   clears locks that have lost their cause, and restores those dropped too early
metrics           HAMi's metric names
"""
