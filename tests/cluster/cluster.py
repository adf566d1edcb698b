"""What a test knows of the cluster that it runs in, whichever way that was made."""

import json
import os
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from tests.cluster.certificates import write_kubeconfig
from tests.cluster.errors import ClusterError
from tests.cluster.kube import Kube
from tests.cluster.operator_pods import OperatorPods
from tests.cluster.programs import run, search_path

VARIABLE = "TRIMTAB_TEST_CLUSTER"
MONITORING = "monitoring"


@dataclass
class Cluster:
    kubeconfig: str
    log_folder: str
    signal_apiserver: list[str]  # a command that takes the signal's name
    node_shells: dict[str, list[str]] = field(default_factory=dict)  # what runs a command on each node
    read_audit_log: list[str] | None = None  # a command
    image: str | None = None
    prometheus_image: str | None = None

    prometheus_url = f"http://prometheus.{MONITORING}.svc.cluster.local:9090"

    @classmethod
    def connect(cls):
        """The cluster that the harness started for this process. The user's own kubeconfig is never read."""
        if VARIABLE not in os.environ:
            raise ClusterError("no test cluster; use `make e2e`, or `python -m tests.cluster run -- COMMAND`")
        return cls(**json.loads(os.environ[VARIABLE]))

    def environment(self):
        return {VARIABLE: json.dumps(asdict(self)), "KUBECONFIG": self.kubeconfig, "PATH": search_path()}

    @property
    def nodes(self):
        return list(self.node_shells)

    @cached_property
    def kube(self):
        return Kube(self.kubeconfig)

    @cached_property
    def operator(self):
        return OperatorPods(self)

    def on_node(self, node, *command, **options):
        return run(*self.node_shells[node], *command, **options).stdout

    def signal(self, pod, signal_name):
        """Sends KILL, STOP or CONT to a pod's first container. Process 1 ignores them from inside its pod."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        kill = ["ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal=SIG{signal_name}", container]
        self.on_node(pod["spec"]["nodeName"], *kill)

    def kubeconfig_of(self, namespace, service_account):
        """For running a process outside the cluster with no more than that account's rights."""
        token = self.kube.within(namespace).kubectl("create", "token", service_account).stdout.strip()
        path = Path(self.kubeconfig).with_name(f"{namespace}.{service_account}.kubeconfig")
        return write_kubeconfig(path, self.kube.server, self.kube.session.verify, {"token": token})

    def query(self, promql):
        monitoring = self.kube.within(MONITORING)
        response = monitoring.service_http("prometheus", 9090, "/api/v1/query", params={"query": promql})
        assert response.ok, response.text
        return response.json()["data"]["result"]

    @contextmanager
    def apiserver_paused(self):
        """Freezes the API server: connections stay open and nothing is answered."""
        run(*self.signal_apiserver, "STOP")
        try:
            yield
        finally:
            run(*self.signal_apiserver, "CONT")
