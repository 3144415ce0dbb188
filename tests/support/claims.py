"""Short ways to write slices, classes and claims, and to have an engine decide them."""

from berth.engine.messages import NamespaceSeen, ObjectSeen, Placed
from berth.formats.files.manifests import load
from tests.support.control_plane import path_of
from tests.support.manifests import bare_pod, container, manifest
from tests.support.model import Bench

V1 = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
EXTENDED = "example.com/gpu"


def machine(name="n1", labels=None, **allocatable):
    status = {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110", **allocatable}}
    return manifest("v1", "Node", name, {"labels": labels or {}}, status=status)


def device_class(name="gpu", driver=DRIVER, **spec):
    selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    return manifest(V1, "DeviceClass", name, spec={"selectors": selectors, **spec})


def amounts(**values):
    return {name: {"value": str(value)} for name, value in values.items()}


def device(name, attributes=None, **fields):
    kinds = {str: "string", int: "int", bool: "bool"}
    typed = {
        key: value if isinstance(value, dict) else {kinds[type(value)]: value}
        for key, value in (attributes or {}).items()
    }
    return {"name": name, **({"attributes": typed} if typed else {}), **fields}


def gpus(count, **fields):
    return [device(f"gpu-{number}", **fields) for number in range(count)]


def shareable(name, memory, **policy):
    capacity = {"memory": {"value": memory, **({"requestPolicy": policy} if policy else {})}}
    return device(name, capacity=capacity, allowMultipleAllocations=True)


def partition(name, counter_set, attributes=None, **drawn):
    consumed = [{"counterSet": counter_set, "counters": amounts(**drawn)}]
    return device(name, attributes, consumesCounters=consumed)


def counter_set(name, **totals):
    return {"name": name, "counters": amounts(**totals)}


def resource_slice(devices, node="n1", *, name=None, pool=None, generation=1, of=1, **spec):
    """With `node=None`, `spec` must say where the devices can be used."""
    pool, spec = pool or node, {"driver": DRIVER, **spec}
    spec |= {"pool": {"name": pool, "generation": generation, "resourceSliceCount": of}}
    spec |= {"devices": list(devices), **({"nodeName": node} if node else {})}
    return manifest(V1, "ResourceSlice", name or f"{pool}-{spec['driver']}", spec=spec)


def attribute(name):
    return f'device.attributes["{DRIVER}"].{name}'


def option(count=1, where=None, of="gpu", **fields):
    size = {"allocationMode": "All"} if count == "all" else {"count": count}
    selectors = {"selectors": [{"cel": {"expression": where}}]} if where else {}
    return {"deviceClassName": of, **size, **selectors, **fields}


def request(name="r", *arguments, **fields):
    return {"name": name, "exactly": option(*arguments, **fields)}


def share(name, memory, count=1):
    return request(name, count, capacity={"requests": {"memory": memory}})


def first_available(name, **options):
    return {"name": name, "firstAvailable": [{"name": k, **v} for k, v in options.items()]}


def same(name, *requests, kind="matchAttribute"):
    return {kind: name if "/" in name else f"{DRIVER}/{name}", "requests": list(requests)}


def different(name, *requests):
    return same(name, *requests, kind="distinctAttribute")


def claim(name, *requests, constraints=(), **more):
    devices = {"requests": list(requests or [request()]), "constraints": list(constraints), **more}
    return manifest(V1, "ResourceClaim", name, spec={"devices": devices})


def claim_template(name, *requests, **more):
    spec = claim(name, *requests, **more)["spec"]
    return manifest(V1, "ResourceClaimTemplate", name, spec={"spec": spec})


def held(name, *devices, node="n1", pool=None, pods=(), **result):
    """An allocated claim. A pod's UID is its name."""
    where = {"request": "r", "driver": DRIVER, "pool": pool or node}
    allocation = {"devices": {"results": [{**where, "device": each, **result} for each in devices]}}
    if node:
        field = {"key": "metadata.name", "operator": "In", "values": [node]}
        allocation["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    reserved = [{"resource": "pods", "name": pod, "uid": pod} for pod in pods]
    status = {"allocation": allocation, "reservedFor": reserved}
    return claim(name, request("r", len(devices))) | {"status": status}


def claimant(name="p", *claims, templates=(), metadata=None, **spec):
    wanted = [{"name": each, "resourceClaimName": each} for each in claims]
    wanted += [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return bare_pod(name, {"uid": name, **(metadata or {})}, resourceClaims=wanted, **spec)


def asking(name="p", count=1, metadata=None, *, resource=EXTENDED, **spec):
    """A pod that asks for an extended resource."""
    spec = {"containers": [container(limits={resource: count})], **spec}
    return bare_pod(name, {"uid": name, **(metadata or {})}, **spec)


def extended_holder(name, device, node="n1", **spec):
    """A running pod and its claim, as kube-scheduler leaves them."""
    claim_name, request_name = f"{name}-extended-resources-abcde", "container-0-request-1"
    mapping = {"containerName": "main", "resourceName": EXTENDED, "requestName": request_name}
    status = {"resourceClaimName": claim_name, "requestMappings": [mapping]}
    made = held(claim_name, device, node=node, pods=[name], request=request_name)
    made["spec"] = claim(claim_name, request(request_name))["spec"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": True}
    marks = {"resource.kubernetes.io/extended-resource-claim": "true"}
    made["metadata"] |= {"ownerReferences": [owner], "annotations": marks}
    return asking(name, nodeName=node, status={"extendedResourceClaimStatus": status}, **spec), made


def events(*objects):
    loaded = load(objects)
    pods = loaded.pods(loaded.nodes)
    namespaces = map(NamespaceSeen, loaded.namespaces)
    return [*loaded.nodes, *namespaces, *map(ObjectSeen, loaded.cluster_objects), *pods]


class ClaimBench(Bench):
    def __init__(self, *objects):
        super().__init__(*events(*objects))

    def given(self, *objects):
        """For each pod that is now placed, the names of its devices."""
        return {
            decision.pod.name: [result.device.name for result in results_of(decision)]
            for decision in self.settle(*events(*objects))
            if isinstance(decision, Placed)
        }

    def refusal(self, name="p"):
        [reason] = self.engine.tasks[name].reasons
        return reason.refusal


def results_of(placed):
    claims = (each for grant in placed.allotments for each in grant.claims)
    return [result for each in claims for result in each.allocation.results]


def _storable(written):
    metadata = {key: value for key, value in written["metadata"].items() if key != "uid"}
    if written["kind"] in ("Pod", "ResourceClaim", "ResourceClaimTemplate"):
        metadata.setdefault("namespace", "default")
    return written | {"metadata": metadata}


def create(cluster, *objects):
    """Store them in order on an API server, which makes the UIDs and takes a status apart."""

    def stored(written):
        made = cluster.api.create(_storable(written))
        if written["kind"] == "ResourceClaim" and "status" in written:
            return cluster.api.patch(f"{path_of(made)}/status", {"status": written["status"]})
        return made

    return list(map(stored, objects))


def create_all(cluster, objects):
    return cluster.api.create_all(map(_storable, objects))
