"""The installed operator, as tests watch and disturb it."""

import re
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from tests.cluster.errors import ApiError
from tests.cluster.kube import is_ready
from tests.cluster.waiting import wait_until

NAMESPACE = "trimtab-system"
DEPLOYMENT = "trimtab-operator"


class OperatorPods:
    def __init__(self, cluster):
        self.cluster = cluster
        self.kube = cluster.kube.within(NAMESPACE)

    def pods(self):
        labels = self.kube.get("Deployment", DEPLOYMENT, "scale")["status"]["selector"]
        return self.kube.list("Pod", labels)

    def names(self):
        return [pod["metadata"]["name"] for pod in self.pods()]

    def logs(self, **parameters):
        return "".join(self.kube.logs(name, **parameters) for name in self.names())

    def metrics(self):
        return "".join(self.kube.pod_http(name, 9090, "/metrics").text for name in self.names())

    def signal(self, signal_name, pod=None):
        """Sends KILL, STOP or CONT to the operator's process, in one pod or in all."""
        for candidate in self.pods():
            if pod in (None, candidate["metadata"]["name"]):
                self.cluster.signal(candidate, signal_name)

    @contextmanager
    def silenced(self):
        """Its connections to the API server stay open and carry nothing, as if a NAT had forgotten them."""
        (pod,) = self.pods()
        on_node, address = partial(self.cluster.on_node, pod["spec"]["nodeName"]), pod["status"]["podIP"]
        flows = on_node("conntrack", "-L", "-p", "tcp", "-s", address, "--dport=443", "--state=ESTABLISHED")
        ports = re.findall(r"sport=(\d+) dport=443 ", flows)
        assert ports, flows
        with ExitStack() as stack:
            for port in ports:
                rule = ["FORWARD", "-p", "tcp", "-d", address, "--dport", port, "-j", "DROP"]
                on_node("iptables", "--wait", "-I", *rule)
                stack.callback(on_node, "iptables", "--wait", "-D", *rule)
            yield

    def kill(self):
        """Ends the operator with no chance to tidy up, and keeps it down until `start`."""
        self.signal("KILL")
        self.stop()

    def stop(self):
        self.kube.scale("Deployment", DEPLOYMENT, 0)
        wait_until(lambda: not self.pods(), "the operator's pods to go")

    def start(self, replicas=1):
        self.kube.scale("Deployment", DEPLOYMENT, replicas)
        self.wait_until_ready(replicas)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def wait_until_ready(self, replicas=1):
        def ready():
            pods = self.pods()
            states = [
                status["state"] for pod in pods for status in pod["status"].get("containerStatuses", [])
            ]
            assert len(pods) == replicas, f"{len(pods)} pods"
            assert all(map(is_ready, pods)), states
            return True

        try:
            wait_until(ready, "the operator to be ready", timeout_s=90)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log_tail()}") from None

    def log_tail(self, about="", lines=40):
        """The last lines that mention `about` or an error, from before a restart too."""
        logged = []
        for name in self.names():
            for previous in (True, False):
                with suppress(ApiError):
                    logged += self.kube.logs(name, previous=previous, tailLines=5000).splitlines()
        return "\n".join([line for line in logged if about in line or "error" in line.lower()][-lines:])
