"""Faults of the operator and of what it depends on, each under load and in mid-drain.

As after every exclusive test, the API server's audit log must show one writer at a time.
"""

import threading
import time
from contextlib import suppress

import pytest

from tests.cluster import Cluster, audit, stays
from tests.cluster.cluster import MONITORING
from tests.cluster.operator_pods import DEPLOYMENT, NAMESPACE
from tests.e2e.pool import PATIENCE_S, Pool, eventually
from tests.e2e.upf.scenes import finish_the_drain, for_a_while, hold_a_drain_open

pytestmark = [pytest.mark.exclusive, pytest.mark.usefixtures("installed_afterwards")]

OUTAGE_S = 180
ACCOUNT = {"namespace": NAMESPACE, "name": "trimtab-operator"}
USER = "system:serviceaccount:{namespace}:{name}".format(**ACCOUNT)
FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"
NAMED = {"metadata": {"name": "fault"}}


def leader(cluster):
    return cluster.operator.kube.get("Lease", "trimtab-operator")["spec"].get("holderIdentity")


@pytest.fixture
def standby(cluster):
    cluster.operator.start(replicas=2)


def grow_to(pool, size):
    pool.configure(minReplicas=size, maxReplicas=size)
    pool.wait_for_size(size)


def test_a_standby_takes_over_from_a_frozen_and_from_a_killed_leader(pool, cluster, standby):
    operator = cluster.operator
    closed = hold_a_drain_open(pool)
    pods, first = pool.names(), leader(cluster)

    operator.signal("STOP", first)
    try:
        finish_the_drain(pool, pods, closed)
        second = leader(cluster)
    finally:
        operator.signal("CONT", first)
    grow_to(pool, 3)
    assert second == leader(cluster) != first
    assert operator.metrics().count("\ntrimtab_leader 1") == 1

    operator.signal("KILL", second)
    operator.kube.delete("Pod", second, grace_s=0)
    grow_to(pool, 4)
    assert leader(cluster) != second
    assert audit.writers(cluster) >= {first, second, leader(cluster)}
    pool.assert_no_cuts()


def test_the_pool_stays_whole_while_the_api_server_is_away_for_three_minutes(pool, cluster, standby):
    closed = hold_a_drain_open(pool)
    pods = pool.names()

    with cluster.apiserver_paused():
        time.sleep(OUTAGE_S)

    eventually(lambda: pool.counts()["established"], "the API server")
    finish_the_drain(pool, pods, closed)


def forbidding(kube):
    binding = kube.get("ClusterRoleBinding", "trimtab-operator")
    kube.delete("ClusterRoleBinding", "trimtab-operator")
    return lambda: kube.apply(binding | {"metadata": {"name": "trimtab-operator"}})


def throttling(kube):
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": ACCOUNT}],
        "resourceRules": [everything | {"clusterScope": True}],
    }
    level = {"kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}}
    flow = {"priorityLevelConfiguration": {"name": "fault"}, "matchingPrecedence": 50, "rules": [rule]}
    kube.apply(
        *(
            body | NAMED | {"apiVersion": FLOW_CONTROL}
            for body in (level, {"kind": "FlowSchema", "spec": flow})
        )
    )
    as_operator = {
        "headers": {"Impersonate-User": USER},
        "url": kube.server + kube.within(NAMESPACE).path("Event"),
    }
    mended = threading.Event()

    def slow_body():
        yield b"{"
        mended.wait(PATIENCE_S)

    def hold_the_seat():
        # Even a level with no shares has one seat.
        while not mended.wait(0.2):
            with suppress(OSError):
                kube.session.post(**as_operator, data=slow_body())

    def mend():
        mended.set()
        for kind in ("FlowSchema", "PriorityLevelConfiguration"):
            kube.delete(kind, "fault")

    level_uid = kube.get("PriorityLevelConfiguration", "fault")["metadata"]["uid"]
    eventually(lambda: level_uid in kube.session.get(**as_operator).headers.values(), "the level to apply")
    threading.Thread(target=hold_the_seat, daemon=True).start()
    eventually(lambda: kube.session.get(**as_operator).status_code == 429, "requests to be refused")
    return mend


def failing(kube):
    """A webhook that is not there turns each of the operator's writes into an internal error."""
    webhook = {
        "name": "fault.trimtab.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "absent"}},
        "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}],
        "matchConditions": [{"name": "operator", "expression": f"request.userInfo.username == '{USER}'"}],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    kube.apply(kind | NAMED | {"webhooks": [webhook]})
    return lambda: kube.delete("ValidatingWebhookConfiguration", "fault")


@pytest.mark.parametrize("fault", [forbidding, throttling, failing], ids=["403", "429", "500"])
def test_a_drain_finishes_once_the_api_server_stops_refusing(pool, cluster, standby, fault):
    closed = hold_a_drain_open(pool)
    pods = pool.names()

    mend = fault(cluster.kube.within(None))
    try:
        for_a_while(lambda: pool.names() == pods, "the fault to take hold", for_s=3)
        pool.release(closed)
        for_a_while(lambda: pool.names() == pods, "the empty pod staying")
    finally:
        mend()

    finish_the_drain(pool, pods, closed)


def test_the_operator_opens_silent_watches_again_with_a_token_that_has_rotated(pool, cluster):
    """The kubelet's own tokens last ten minutes at least, so these come from a Secret, by the same path."""
    home = cluster.operator.kube

    def rotate(name):
        home.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
        binding = ["--bound-object-kind=Secret", f"--bound-object-name={name}"]
        token = home.kubectl("create", "token", "trimtab-operator", *binding).stdout.strip()
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}}
        home.apply(secret | {"stringData": {"token": token}})

    sources = [{"secret": {"name": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    mount = {"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    pod = {
        "volumes": [{"name": "token", "projected": {"sources": sources}}],
        "containers": [{"name": "operator", "volumeMounts": [mount]}],
    }
    rotate("old")
    try:
        home.patch("Deployment", DEPLOYMENT, {"spec": {"template": {"spec": pod}}}, style="strategic-merge")
        home.kubectl("rollout", "status", f"deployment/{DEPLOYMENT}")
        closed = hold_a_drain_open(pool)
        pods, name = pool.names(), leader(cluster)

        with cluster.operator.silenced():
            seen = pool.status()["observedGeneration"]
            pool.configure(maxBlockingRate=0.02)
            for_a_while(lambda: pool.status()["observedGeneration"] == seen, "the edit being unseen", for_s=6)

            rotate("new")
            # A change to the pod makes the kubelet refresh its volumes now.
            home.patch("Pod", name, {"metadata": {"annotations": {"rotated": "true"}}})
            home.delete("Secret", "old")
            for_a_while(lambda: pool.names() == pods, "the API server to forget the old token", for_s=12)

            finish_the_drain(pool, pods, closed)
            grow_to(pool, 3)
        pool.assert_no_cuts()
        assert home.get("Pod", name)["status"]["containerStatuses"][0]["restartCount"] == 0
    finally:
        home.kubectl("delete", "deployment", DEPLOYMENT, "--cascade=foreground")


def test_a_hung_prometheus_holds_its_pools_and_delays_no_other(pool, cluster):
    with pool.kube.fresh_namespace() as elsewhere:
        scraped = Pool(cluster, elsewhere.namespace).create()
        closed = hold_a_drain_open(pool, scaler={"metrics": {"prometheus": {"url": Cluster.prometheus_url}}})
        pods = pool.names()
        (prometheus,) = cluster.kube.within(MONITORING).list("Pod", "app=prometheus")

        cluster.signal(prometheus, "STOP")
        try:
            pool.wait_for_condition("MetricsValid", "False", "Unreachable")
            pool.release(closed)
            grow_to(scraped.wait_until_loaded(), 3)
            stays(lambda: pool.names() == pods, "the unread pod staying", for_s=10)
        finally:
            cluster.signal(prometheus, "CONT")

        scraped.assert_no_cuts()
    finish_the_drain(pool, pods, closed)
