"""Seeded manifests that use every core scheduling rule, at sizes where the rules bite."""

import random

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NAMESPACES = {"red": "prod", "blue": "prod", "green": "dev"}
POD_LABELS = {"app": ["web", "db", "etl", "solo"], "rev": ["1", "2"]}
NODE_LABELS = {ZONE: ["a", "b", "c"], "gen": ["1", "2", "07", "x"], "disk": ["ssd", "hdd", ""]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
RESTARTS = "RestartAllContainersOnContainerExits"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _document(kind, name, version="v1", metadata=(), **rest):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, **dict(metadata)},
        **rest,
    }


class RandomCluster(random.Random):
    """With `is_newer`, it also uses what Kubernetes has gained since 1.34."""

    is_newer, kubelet = False, ""
    nodes = tuple(f"n{number:02}" for number in range(20))

    def some(self, **options):
        """Each option is a chance and a function that makes the field's value."""
        return {key: make() for key, (chance, make) in options.items() if self.random() < chance}

    def one_of(self, *values):
        return lambda: self.choice(values)

    def several(self, make, least=1, most=2):
        return lambda: [make() for _ in range(self.randint(least, most))]

    def labels(self, alphabet, chance=0.85):
        return {
            key: self.choice(values) for key, values in alphabet.items() if self.random() < chance
        }

    def setting(self):
        for name, tier in NAMESPACES.items():
            yield _document("Namespace", name, metadata={"labels": {"tier": tier}})
        limits = [{"type": "Container", "defaultRequest": {"cpu": "300m"}}]
        yield _document(
            "LimitRange", "floor", "v1", {"namespace": "green"}, spec={"limits": limits}
        )
        yield _document(
            "RuntimeClass",
            "sandbox",
            "node.k8s.io/v1",
            handler="runsc",
            overhead={"podFixed": {"cpu": "750m", "memory": "512Mi"}},
            scheduling={"tolerations": [{"key": "pool", "operator": "Exists"}]},
        )
        yield from map(self.node, self.nodes)

    def node(self, name):
        allocatable = {
            "cpu": self.choice(["4", "7910m", "16", "32"]),
            "memory": self.choice(["8Gi", "32G", "65830412Ki"]),
            "pods": self.choice(["3", "110", "110", "110"]),
            "ephemeral-storage": self.choice(["10Gi", "1e11"]),
            **self.some(**{"example.com/fpga": (0.6, self.one_of("1", "4"))}),
            **self.some(**{"hugepages-2Mi": (0.5, self.one_of("64Mi", "1Gi"))}),
        }
        taints = [
            {"key": key, "value": self.choice("xy"), "effect": self.choice(EFFECTS)}
            for key in ("pool", "spot")
            if self.random() < 0.15
        ]
        status = {"capacity": allocatable, "allocatable": allocatable}
        if self.is_newer:
            tier = {"key": "tier", "value": self.choice(["1", "5", "05", "-2", "x"])}
            taints += [tier | {"effect": "NoSchedule"}] * (self.random() < 0.3)
            status["nodeInfo"] = {"kubeletVersion": self.kubelet}
            status["declaredFeatures"] = [RESTARTS] * (self.random() < 0.5)
        return _document(
            "Node",
            name,
            metadata={"labels": {HOST: name, **self.labels(NODE_LABELS)}},
            spec={"taints": taints, "unschedulable": self.random() < 0.08},
            status=status,
        )

    def expression(self, alphabet, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self.choice(list(alphabet)), self.choice(operators)
        if operator in ("Gt", "Lt"):
            return {"key": "gen", "operator": operator, "values": [self.choice("127")]}
        values = self.sample(alphabet[key], self.randint(1, 2)) if "In" in operator else []
        return {"key": key, "operator": operator, "values": values}

    def selector(self):
        return self.some(
            matchLabels=(0.7, lambda: {"app": self.choice(POD_LABELS["app"])}),
            matchExpressions=(0.3, lambda: [self.expression({"app": POD_LABELS["app"]})]),
        )

    def pod_term(self):
        return self.some(
            topologyKey=(1, self.one_of(HOST, HOST, ZONE, "disk")),
            labelSelector=(0.95, self.selector),
            namespaces=(0.3, lambda: self.sample(list(NAMESPACES), 2)),
            namespaceSelector=(0.3, self.one_of({}, {"matchLabels": {"tier": "prod"}})),
            **{self.choice(["matchLabelKeys", "mismatchLabelKeys"]): (0.25, lambda: ["rev"])},
        )

    def node_term(self):
        operators = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        names = {"key": "metadata.name", "operator": self.choice(["In", "NotIn"])}
        return self.some(
            matchExpressions=(0.85, self.several(lambda: self.expression(NODE_LABELS, operators))),
            matchFields=(0.2, lambda: [{**names, "values": [self.choice(self.nodes)]}]),
        )

    def spread(self):
        return self.some(
            topologyKey=(1, self.one_of(HOST, ZONE, ZONE, "disk")),
            maxSkew=(1, self.one_of(1, 1, 2)),
            whenUnsatisfiable=(1, self.one_of(*["DoNotSchedule"] * 5, "ScheduleAnyway")),
            labelSelector=(0.95, self.selector),
            minDomains=(0.2, self.one_of(2, 4)),
            nodeAffinityPolicy=(0.4, self.one_of("Honor", "Ignore")),
            nodeTaintsPolicy=(0.4, self.one_of("Honor", "Ignore")),
            matchLabelKeys=(0.25, lambda: ["rev"]),
        )

    def toleration(self):
        if self.is_newer and self.random() < 0.5:
            return {
                "key": "tier",
                "operator": self.choice(["Gt", "Lt"]),
                "value": self.choice("015"),
            }
        key = self.choice(["pool", "spot", "node.kubernetes.io/unschedulable"])
        return self.choice(
            [
                {"operator": "Exists"},
                {"operator": "Exists", "effect": "NoSchedule"},
                {"key": key, "operator": "Exists"},
                {"key": key, "value": self.choice("xy"), "effect": self.choice(EFFECTS)},
            ]
        )

    def port(self):
        number = self.choice([80, 443])
        return self.some(
            containerPort=(1, lambda: number),
            hostPort=(0.8, lambda: number),
            protocol=(0.3, self.one_of("TCP", "UDP")),
            hostIP=(0.4, self.one_of("127.0.0.1", "127.0.0.2", "0.0.0.0")),
        )

    def amounts(self):
        return self.some(
            cpu=(0.8, self.one_of("0", "100m", 0.5, 1, "2", "3500m")),
            memory=(0.7, self.one_of("128Mi", "1G", "1.5Gi", "5e9", "1500m")),
            **{"ephemeral-storage": (0.15, self.one_of("4Gi", "20Gi"))},
        )

    def container(self, name):
        resources = {"limits": {}, self.choice(["requests", "limits"]): self.amounts()}
        resources["limits"] |= self.some(
            **{
                "example.com/fpga": (0.1, self.one_of(0, 1, 2)),
                "hugepages-2Mi": (0.06, lambda: "64Mi"),
            }
        )
        ports = self.some(ports=(0.2, lambda: [self.port()]))
        return {"name": name, "image": "app", "resources": resources, **ports}

    def pod(self, name, shyness):
        sidecar = {"restartPolicy": (0.5, lambda: "Always")}
        whole_pod = {"cpu": self.choice(["4", "7"]), "memory": "12Gi"}
        spec = self.some(
            containers=(1, lambda: [self.container(f"c{n}") for n in range(self.randint(1, 2))]),
            initContainers=(
                0.3,
                lambda: [
                    self.container(f"i{n}") | self.some(**sidecar)
                    for n in range(self.randint(1, 3))
                ],
            ),
            resources=(0.1, lambda: {self.choice(["requests", "limits"]): whole_pod}),
            hostNetwork=(0.05, lambda: True),
            runtimeClassName=(0.1, lambda: "sandbox"),
            nodeSelector=(0.2, lambda: self.labels(NODE_LABELS, 0.4)),
            tolerations=(0.4, self.several(self.toleration)),
            topologySpreadConstraints=(0.4, self.several(self.spread)),
        )
        if self.is_newer and self.random() < 0.2:
            rule = {
                "action": "RestartAllContainers",
                "exitCodes": {"operator": "In", "values": [1]},
            }
            spec["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
        terms = self.several(self.pod_term)
        spec["affinity"] = self.some(
            nodeAffinity=(
                0.25,
                lambda: {REQUIRED: {"nodeSelectorTerms": self.several(self.node_term)()}},
            ),
            podAffinity=(0.25, lambda: {REQUIRED: terms()}),
            podAntiAffinity=(shyness, lambda: {REQUIRED: terms()}),
        )
        metadata = {"namespace": self.choice(list(NAMESPACES)), "labels": self.labels(POD_LABELS)}
        return _document("Pod", name, metadata=metadata, spec=spec)

    def bound_pods(self, count):
        for number in range(count):
            pod = self.pod(f"running-{number}", shyness=0.08)
            pod["spec"]["nodeName"] = self.choice(self.nodes)
            fate = self.random()
            if fate < 0.1:
                pod["status"] = {"phase": self.choice(["Succeeded", "Failed"])}
            elif fate < 0.25:
                pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
            elif fate < 0.45:
                pod["status"] = self.resizing()
            yield pod

    def resizing(self):
        container = self.some(
            name=(1, lambda: "c0"),
            resources=(0.8, lambda: {"requests": self.amounts()}),
            allocatedResources=(0.6, self.amounts),
        )
        reason = self.choice(["Infeasible", "Deferred"])
        condition = {"type": "PodResizePending", "status": "True", "reason": reason}
        return {
            "containerStatuses": [container],
            **self.some(conditions=(0.6, lambda: [condition])),
        }

    def probes(self, count):
        return (self.pod(f"probe-{number}", shyness=0.25) for number in range(count))
