"""Other projects' real programs, run beside a test control plane.

`PEERS` names a folder with each program in `bin/`, and each project's source under its own name.
Some of them listen on every address, so they run only in a network that has nothing but loopback:

    make test-stack PEERS=FOLDER TEST_KUBERNETES=FOLDER
"""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
import trustme
import yaml

from tests.support.binaries import binary
from tests.support.control_plane import Rejected, encoded, free_ports, path_of
from tests.support.processes import Child, wait_for

PEERS = Path(os.environ.get("PEERS", "/nonexistent"))


def needs(*programs):
    lacking = [each for each in programs if not (PEERS / "bin" / each).exists()]
    is_fenced = [name for _, name in socket.if_nameindex()] == ["lo"]
    wanted = f" with {', '.join(lacking)} in $PEERS/bin" if lacking else ""
    reason = f"fetched peer: run `make test-stack`{wanted}"
    return pytest.mark.skipif(bool(lacking) or not is_fenced, reason=reason)


def documents(path):
    return [each for each in yaml.safe_load_all(path.read_text()) if each]


class Stack(contextlib.ExitStack):
    """The programs of one test, which end with it."""

    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self.api, self.folder = cluster, cluster.api, folder
        self.programs = []

    def apply(self, *objects):
        """An operator may refuse an object until it has seen those before it."""
        command = [binary("kubectl"), f"--kubeconfig={self.cluster.kubeconfig}", "apply", "-f-"]
        text = yaml.safe_dump_all(objects).encode()
        self.until("kubectl apply", lambda: not subprocess.run(command, input=text).returncode, 15)

    def define(self, *files):
        for each in (it for path in files for it in documents(path)):
            if each["kind"] == "CustomResourceDefinition":
                self.api.create(each)

    def run(self, name, *flags, **variables):
        given = {"KUBECONFIG": self.cluster.kubeconfig, "TMPDIR": self.folder, **variables}
        environment = os.environ | {key: str(value) for key, value in given.items()}
        log = self.folder / f"{Path(name).name}.log"
        program = Child([PEERS / "bin" / name, *flags], log, env=environment, cwd=self.folder)
        self.programs.append(self.enter_context(program))
        return program

    def controllers(self, *names):
        listed = f"--controllers={','.join(names)}"
        self.enter_context(self.cluster.component("kube-controller-manager", listed))

    def certificate(self):
        """For webhooks, where controller-runtime looks for it."""
        issued = self.cluster.authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
        folder = self.folder / "k8s-webhook-server/serving-certs"
        folder.mkdir(parents=True, exist_ok=True)
        issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        issued.private_key_pem.write_to_path(folder / "tls.key")
        self.cluster.authority.cert_pem.write_to_path(folder / "ca.crt")
        return folder

    def operator(self, name, group, webhooks, *flags, **settings):
        """One that takes a Configuration of that API group, with the webhooks of that file."""
        [port], certificates = free_ports(1), self.certificate()
        config = {
            "apiVersion": f"{group}/v1alpha1",
            "kind": "Configuration",
            "leaderElection": {"leaderElect": False},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": port},
            **settings,
        }
        if "internalCertManagement" in settings:
            config["webhook"]["certDir"] = str(certificates)
        (file := self.folder / f"{name}.json").write_text(json.dumps(config))
        self.run(name, f"--config={file}", *flags)
        self.webhooks(name, webhooks, port)

    def webhooks(self, name, file, port):
        def listens():
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        self.until(f"{name} to listen", listens)
        authority = encoded(self.cluster.authority.cert_pem.bytes())
        for each in documents(file):
            each["metadata"] = {"name": name}
            for hook in each["webhooks"]:
                url = f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": authority}
            self.api.create(each)

    def pods(self):
        return self.api.items("/api/v1/pods")

    def start_bound_pods(self):
        """As their kubelets would."""
        ready = [{"type": "Ready", "status": "True"}]
        for each in self.pods():
            if each["spec"].get("nodeName") and each["status"]["phase"] == "Pending":
                each |= {"apiVersion": "v1", "kind": "Pod"}
                status = {"phase": "Running", "conditions": ready, "podIP": "127.0.0.1"}
                with contextlib.suppress(Rejected):
                    self.api.patch(f"{path_of(each)}/status", {"status": status})

    def until(self, what, probe, timeout=90):
        def running_probe():
            for program in self.programs:
                program.assert_running()
            return probe()

        return wait_for(what, running_probe, timeout, pause=0.3)
