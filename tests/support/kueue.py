"""Real Kueue beside a control plane. It needs no webhook, controller manager or kubelet there.

    with ControlPlane(folder) as plane, running(plane, binary, crds, fairSharing={...}):

`binary` is `cmd/kueue` of Kueue's repository, and `crds` its `config/components/crd/bases`.
Without the webhooks, a Job must be created suspended, and a plain pod with its gate.
"""

import contextlib
import json
from pathlib import Path

import trustme
import urllib3
import yaml

from tests.support.control_plane import Rejected, free_ports
from tests.support.processes import Child, wait_for

VERSION = "kueue.x-k8s.io/v1beta2"
API = f"/apis/{VERSION}"
_METRICS_CERTIFICATES = Path("/etc/kueue/metrics/certs")
"""Kueue will not start without a pair there, even with its metrics off."""


def _certify(folder):
    if not (folder / "tls.key").exists():
        folder.mkdir(parents=True, exist_ok=True)
        issued = trustme.CA().issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        issued.private_key_pem.write_to_path(folder / "tls.key")


def install(plane, crds):
    """Without their conversion webhooks, the definitions serve only the stored version."""
    for path in sorted(Path(crds).glob("*.yaml")):
        definition = yaml.load(path.read_text(), yaml.CSafeLoader)
        definition["spec"]["versions"] = [
            each for each in definition["spec"]["versions"] if each["storage"]
        ]
        try:
            plane.api.create(definition)
        except Rejected as rejection:
            if rejection.status != 409:
                raise


@contextlib.contextmanager
def running(plane, binary, crds, verbosity=0, **settings):
    """Yields its process. `settings` are top-level fields of its Configuration."""
    install(plane, crds)
    health, webhook = free_ports(2)
    folder = plane.folder / "kueue"
    _certify(folder)
    _certify(_METRICS_CERTIFICATES)
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{health}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": webhook, "certDir": str(folder)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "clientConnection": {"qps": 2000, "burst": 4000},
        **settings,
        "featureGates": {"VisibilityOnDemand": False, **settings.get("featureGates", {})},
    }
    (folder / "config.json").write_text(json.dumps(configuration))
    command = [
        binary,
        f"--config={folder / 'config.json'}",
        f"--kubeconfig={plane.kubeconfig}",
        f"--zap-log-level={verbosity or 'error'}",
    ]
    with Child(command, plane.folder / "kueue.log", cwd=folder) as kueue:

        def is_ready():
            kueue.assert_running()
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                reply = urllib3.request("GET", f"http://127.0.0.1:{health}/readyz", retries=False)
                return reply.status == 200

        wait_for("Kueue", is_ready, timeout=120)
        yield kueue
