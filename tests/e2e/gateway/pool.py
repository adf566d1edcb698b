"""A pool behind its gateway, under an SMF that knows the gateway's address and no other."""

from tests.cluster import is_ready
from tests.e2e.pool import Pool, eventually

GATEWAY = "upf-gateway"
SELECTOR = f"trimtab.io/gateway={GATEWAY}"


class GatewayPool(Pool):
    def create(self, **settings):
        # With less, a gateway that starts beside a stand-in starves it for longer than PFCP waits.
        return super().create(drain="gateway", session_limit=4096, cpu="50m", **settings)

    def replicas_of_gateway(self):
        return {pod["metadata"]["name"]: pod for pod in self.kube.list("Pod", SELECTOR)}

    def leader(self):
        holder = self.kube.get("Lease", GATEWAY)["spec"].get("holderIdentity")
        assert holder, "no replica leads"
        return holder.split()[0]

    def signal_leader(self, signal_name):
        """Once a standby is ready. Returns the pod."""
        self.wait_for_standby()
        leader = self.kube.get("Pod", self.leader())
        self.cluster.signal(leader, signal_name)
        return leader

    def wait_for_standby(self):
        eventually(
            lambda: list(map(is_ready, self.replicas_of_gateway().values())) == [True] * 2, "a standby"
        )

    def upgrade_gateway(self):
        old = self.replicas_of_gateway().keys()
        self.kube.kubectl("rollout", "restart", f"deployment/{GATEWAY}")
        eventually(lambda: not old & self.replicas_of_gateway().keys(), "the old replicas to go")

    def view(self):
        response = self.kube.pod_http(self.leader(), 9090, "/pool", timeout=3)
        assert response.ok, response.text
        return response.json()

    def gateway_metrics(self):
        page = self.kube.pod_http(self.leader(), 9090, "/metrics").text
        return [line for line in page.splitlines() if not line.startswith("#")]

    def gateway_logs(self):
        return {name: self.kube.logs(name).splitlines() for name in self.replicas_of_gateway()}

    def accepting(self):
        view = self.view()
        assert any(upf["accepting"] for upf in self.counts()["upfs"].values()), view
        return {pod["name"] for pod in view["pods"].values() if pod["accepting"] and pod["associated"]}

    def pin_sessions(self, sessions):
        (address,) = self.counts()["upfs"]
        self.smf("/pin", ip=address, sessions=sessions)

    def wait_for_new_sessions(self):
        before = self.counts()["established"]
        eventually(lambda: self.counts()["established"] > before + 3, "new sessions")

    def settle(self, sessions):
        """Stops arrivals, and checks the pinned sessions and then the emptied pods. Returns the reports."""
        self.offer(0)

        def agree():
            counted = [pod["sessions"] for pod in self.view()["pods"].values()]
            assert None not in counted, counted
            assert (self.counts()["active"], sum(counted)) == (sessions, sessions), counted
            return self.accepting() == self.names()

        def empty():
            pages = [self.kube.pod_http(pod, 9090, "/metrics").text for pod in self.names()]
            held = [page.partition("\nfivegs_upffunction_upf_sessionnbr ")[2].split()[0] for page in pages]
            assert set(held) == {"0"}, held
            return True

        eventually(agree, f"{sessions} sessions, at the SMF and the gateway", timeout_s=60)
        self.assert_no_cuts()
        reports = sum(self.upf(pod, "/report") for pod in self.names())
        self.release()
        eventually(empty, "the pods to hold no orphan", timeout_s=60)
        return reports
