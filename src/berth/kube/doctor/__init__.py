"""`berth doctor --cluster`: what a cluster runs, and how Berth would get on there.

survey      reading the cluster, which changes nothing
systems     the programs that Berth knows, and how it follows each
rights      what a scheduler with given flags must be allowed
conflicts   what would work against it
checkup     putting them together
report      the answer
"""
