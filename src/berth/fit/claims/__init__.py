"""Device claims (Dynamic Resource Allocation), as one ledger.

ledger        a pod's need and grant; `catalog` resolves its claims, classes and templates
extended      the claim that stands for a pod's extended resources
grants        which claims a pod holds, and who pays for each
rules         a need's verdict on all nodes
pools         the published slices; `device_sets` numbers the devices that each node reaches
allocations   which devices are held
matching      a pod's claims and one node's devices, as a `problem` that names no device
answers       each problem's answer, which nodes in the same state share
bounds        refutes a problem by counting and flow
search        solves it within a budget; `solver` takes what is left
revision      other solutions: within a quota, near the pod's CPUs, or all of them for a gang
linking       a better connected solution: cards beside each other and their NICs
limits        the devices that a request or a class could use, counted on all nodes
wording       says why not
"""
