"""Request bodies in Kubernetes' protocol buffers."""

from berth.kube.api.errors import ApiError
from berth.model.protobuf import KUBERNETES

_MAGIC = b"k8s\0"


def new_object(kind: str, /, **fields: object) -> bytes:
    """For what is written for every pod: the API server reads it far more quickly than JSON."""
    return _MAGIC + KUBERNETES.encode("Unknown", raw=KUBERNETES.encode(kind, **fields))


def with_finalizer(envelope: bytes, version: str, finalizer: str) -> bytes:
    """The body of an update that is conditional on `version`, and disturbs no other byte.

    The API server compares free-form fields byte for byte, and strips their white space whenever it
    speaks JSON. So an immutable one that was stored with white space, as Python's client sends it,
    fails every JSON update of its object. Protocol buffers keep it, and a message that is appended
    to another is merged into it, so nothing but the envelope has to be read.
    """
    if not envelope.startswith(_MAGIC):
        raise ApiError("GET: the answer is not in Kubernetes' protocol buffers")
    try:
        stored = KUBERNETES.decode("Unknown", envelope.removeprefix(_MAGIC))
    except ValueError:
        raise ApiError("GET: the answer's envelope is malformed") from None
    if not (stored.typeMeta and stored.raw):
        raise ApiError("GET: the answer's envelope holds no object")
    metadata = {"resourceVersion": version, "finalizers": [finalizer]}
    raw = stored.raw + KUBERNETES.encode("Object", metadata=metadata)
    return _MAGIC + KUBERNETES.encode("Unknown", typeMeta=stored.typeMeta, raw=raw)
