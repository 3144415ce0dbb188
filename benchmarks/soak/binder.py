"""What KAI's binder does with a BindRequest, without its reservation pods."""

from benchmarks.soak.judge import GPU_GROUP, name_of
from benchmarks.soak.nodes import unless_gone
from tests.support.objects import custom_kind

_REQUESTS = "/apis/scheduling.run.ai/v1alpha2/namespaces/default/bindrequests"
BETWEEN_LOOKS = 0.5


class Binder:
    def __init__(self, api, later):
        self._api, self._later, self._done = api, later, set()
        api.create(custom_kind("scheduling.run.ai", "v1alpha2", "BindRequest"))
        later(BETWEEN_LOOKS, self._look)

    def _look(self):
        self._later(BETWEEN_LOOKS, self._look)
        requests = {each["metadata"]["uid"]: each for each in self._api.items(_REQUESTS)}
        for uid in requests.keys() - self._done:
            with unless_gone():
                self._bind(name_of(requests[uid]), requests[uid]["spec"])
        self._done = set(requests)

    def _bind(self, name, spec):
        path, [group] = f"/api/v1/namespaces/default/pods/{name}", spec["selectedGPUGroups"]
        pod = self._api.patch(path, {"metadata": {"labels": {GPU_GROUP: group}}})
        if "deletionTimestamp" not in pod["metadata"]:
            binding = {"metadata": {"name": name}, "target": {"name": spec["selectedNode"]}}
            self._api.request("POST", f"{path}/binding", binding)
