"""The operator's side of the gateway, under the shipped RBAC. The test plays the gateway's page."""

import json
import os
from contextlib import ExitStack
from itertools import count
from unittest.mock import patch

import pytest

from tests.apiserver import rig
from tests.apiserver.rig import eventually, pools  # noqa: F401
from tests.cluster import stays
from tests.cluster.errors import ApiError

NAME, LABEL = "upf-gateway", "trimtab.io/gateway=upf-gateway"
KINDS = (
    "Service",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "ConfigMap",
    "Lease",
    "EndpointSlice",
    "Deployment",
)
BALANCER = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "upf-pfcp"},
    "spec": {"selector": {"app": "upf"}, "ports": [{"port": 8805, "protocol": "UDP"}]},
}
TAKEN = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"mine": "yes"}}
_addresses = (f"127.{os.getpid() // 256 % 250 + 2}.{os.getpid() % 256}.{host}" for host in count(100))


@pytest.fixture(scope="module")
def operator(cluster, tmp_path_factory):
    rig.install(cluster)
    with patch.dict(os.environ, TRIMTAB_GATEWAY_IMAGE="trimtab:test"):
        running = rig.Operator(cluster, tmp_path_factory.mktemp("operator"))
    with running:
        yield running
        assert [line for line in running.log() if line["level"] == "ERROR"] == []


class Page:
    def __init__(self, pool, stack, *, smf="10.0.0.9", obeys=True, **about_pods):
        self.pool, self.smf, self.obeys, self.about_pods = pool, smf, obeys, about_pods
        self.unreleased = 0
        self._address = next(_addresses)
        stack.enter_context(rig.serving(self._answer, self._address, 9090))

    def lead(self):
        holder = {"spec": {"holderIdentity": f"replica {self._address}"}}
        eventually(lambda: self.pool.kube.patch("Lease", NAME, holder), "the gateway's lease")

    def _answer(self, _):
        usual = {"associated": True, "sessions": 0, "attempts": 0, "rejects": 0}
        pods = {
            pod["metadata"]["uid"]: usual
            | {"name": pod["metadata"]["name"], "n3": None, "trouble": None}
            | {
                "accepting": not self.obeys
                or pod["metadata"]["labels"].get("trimtab.io/accepting") != "false"
            }
            | self.about_pods
            for pod in self.pool.kube.list("Pod", "app=upf")
        }
        return 200, json.dumps(
            {
                "format": 1,
                "smf": self.smf,
                "smfHeard": bool(self.smf),
                "unreleased": self.unreleased,
                "pods": pods,
            }
        )


@pytest.fixture(scope="module")
def scenes(pools):  # noqa: F811
    """All start at once, so that their waits overlap."""

    def pool(profile="gateway", before=(), **spec):
        usual = {"metrics": {"profile": profile}, "drain": {"method": "gateway", "settleTime": "1s"}}
        return pools(replicas=3, sessions=0, before=before, spec=usual | spec)

    with ExitStack() as stack:
        pages = {
            "deaf": Page(pool(maxReplicas=2), stack, obeys=False),
            "uncounted": Page(pool(maxReplicas=2), stack, sessions=None),
            "unused": Page(pool(maxReplicas=2), stack, smf=None),
            "duplicate": Page(pool(), stack, sessions=300, trouble="DuplicateN3"),
            "cut-over": Page(pool("open5gs", before=[BALANCER], minReplicas=4), stack, smf=None),
        }
        others = {"plain": pool("open5gs"), "observed": pool(mode="Observe"), "taken": pool(before=[TAKEN])}
        for page in pages.values():
            page.lead()
        yield pages | others


def holds(check, what):
    stays(check, what, for_s=6, every_s=1)


def test_the_gateway_is_made_once_follows_the_spec_and_outlives_its_scaler(scenes):
    pool = scenes["plain"]
    kube = pool.kube

    def settings():
        return json.loads(kube.get("ConfigMap", NAME)["data"]["settings"])

    def objects():
        return [each["metadata"] for kind in KINDS for each in kube.list(kind, LABEL)]

    pool.wait_for("GatewayReady", "False", "GatewayDown")
    assert len(objects()) == len(KINDS) + 2
    assert not any("ownerReferences" in each for each in objects())
    assert settings()["address"] == kube.get("Service", NAME)["spec"]["clusterIP"]
    assert settings()["secondAddress"] == kube.get("Service", f"{NAME}-2")["spec"]["clusterIP"]
    assert (settings()["podSelector"], settings()["onPodRestart"]) == ("app=upf", "Restore")

    kube.patch(
        "UPFScaler", "upf", {"spec": {"gateway": {"whenFull": "Reject", "smf": {"addresses": ["10.1.2.3"]}}}}
    )
    eventually(lambda: settings()["whenFull"] == "Reject", "the new settings")
    assert (settings()["smfAddresses"], settings()["smfSelector"]) == (["10.1.2.3/32"], None)
    assert kube.get("Deployment", NAME)["metadata"]["generation"] == 1

    kube.delete("UPFScaler", "upf")
    eventually(lambda: not kube.list("Pod", "trimtab.io/guard"), "the pods to be handed back")
    assert len(objects()) == len(KINDS) + 2
    assert kube.find("PodDisruptionBudget", NAME)


def test_observing_makes_no_gateway(scenes):
    pool = scenes["observed"]
    assert "mode: Active" in pool.wait_for("GatewayReady", "False", "Observing")["message"]
    assert not pool.kube.list("Event", fields="reason=GatewayDown")
    assert pool.untouched()
    assert not pool.kube.list("Service")


def test_a_users_object_of_the_same_name_is_left_alone(scenes):
    pool = scenes["taken"]
    assert 'ConfigMap "upf-gateway"' in pool.wait_for("Ready", "False", "GatewayNameTaken")["message"]
    assert pool.kube.get("ConfigMap", NAME)["data"] == TAKEN["data"]


def test_nothing_is_removed_on_a_count_that_the_gateway_does_not_have(scenes):
    uncounted, unused = scenes["uncounted"], scenes["unused"]
    uncounted.pool.wait_for("MetricsValid", "False", "SignalMissing")
    unused.pool.wait_for("Ready", "False", "NoSMF")
    holds(
        lambda: [len(page.pool.kube.list("Pod", "app=upf")) for page in (uncounted, unused)] == [3, 3],
        "3 pods",
    )
    uncounted.about_pods = {}
    eventually(lambda: uncounted.pool.replicas() == 2, "a pod to go once it is counted")


def test_a_pod_goes_only_once_the_gateway_confirms_that_it_is_closed(scenes):
    page = scenes["deaf"]
    eventually(page.pool.closed, "a pod to close")
    page.pool.wait_for("DrainIneffective", "True", "Unconfirmed")
    holds(lambda: page.pool.replicas() == 3, "the pod to stay")
    page.obeys = True
    eventually(lambda: page.pool.replicas() == 2, "the pod to go")


def test_a_duplicate_n3_address_stops_scale_out(scenes):
    page = scenes["duplicate"]
    page.pool.wait_for("GatewayReady", "False", "DuplicateN3")
    assert (page.pool.status()["load"]["summary"].partition(":")[0], page.pool.replicas()) == (
        "3 pods for 900 sessions",
        3,
    )
    page.about_pods, page.unreleased = {"sessions": 300}, 1
    page.pool.wait_for("SessionsUnreleased", "True", "SMFKeepsThem")
    eventually(lambda: page.pool.replicas() > 3, "the pool to grow")


def test_a_pool_behind_a_balancing_service_waits_for_the_cut_over(scenes):
    page = scenes["cut-over"]
    page.pool.wait_for("TargetValid", "False", "LoadBalancedPFCP")
    page.pool.wait_for("GatewayReady", "False", "NoSMF")
    assert page.pool.replicas() == 3
    page.smf = "10.0.0.9"
    eventually(lambda: page.pool.replicas() == 4, "the pool to grow")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"metrics": {"profile": "gateway"}}, "needs drain.method: gateway"),
        ({"gateway": {"smf": {"addresses": ["smf.example"]}}}, "must be an address"),
        ({"gateway": {"smf": {"addresses": ["10.0.0.1/8"]}}}, "must be an address"),
    ],
)
def test_a_wrong_spec_is_refused(kube, spec, complaint):
    with pytest.raises(ApiError, match=complaint):
        kube.create(rig.scaler(**spec))
