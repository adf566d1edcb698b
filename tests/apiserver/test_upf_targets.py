"""Targets that must not be scaled, and what the operator shows of itself."""

import pytest
import requests

from tests.apiserver.rig import eventually, operator, pools, scaler  # noqa: F401
from tests.cluster import stays

HPA = {
    "apiVersion": "autoscaling/v2",
    "kind": "HorizontalPodAutoscaler",
    "metadata": {"name": "chart"},
    "spec": {
        "maxReplicas": 4,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "upf"},
    },
}


def service(target_port, **spec):
    ports = [{"port": 8805, "targetPort": target_port, "protocol": "UDP"}]
    body = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "pfcp"}}
    return body | {"spec": {"selector": {"app": "upf"}, "ports": ports, **spec}}


BLOCKED = {
    "hpa": ("OtherAutoscaler", 'HorizontalPodAutoscaler "chart"', {"before": [HPA]}),
    "service": ("LoadBalancedPFCP", 'Service "pfcp"', {"before": [service(8805)]}),
    "named port": ("LoadBalancedPFCP", 'Service "pfcp"', {"before": [service("pfcp")]}),
    "selector": ("LabelInSelector", "trimtab.io/accepting", {"labels": {"trimtab.io/accepting": "true"}}),
    "missing": ("TargetNotFound", 'Deployment "other"', {"spec": {"scaleTargetRef": {"name": "other"}}}),
}


@pytest.fixture(scope="module")
def overloaded(pools):  # noqa: F811
    return {case: pools(replicas=2, sessions=100, **settings) for case, (_, _, settings) in BLOCKED.items()}


@pytest.mark.parametrize("case", BLOCKED)
def test_an_unsafe_target_gets_a_condition_and_no_writes(overloaded, case):
    pool, (reason, named, _) = overloaded[case], BLOCKED[case]
    assert named in pool.wait_for("TargetValid", "False", reason)["message"]
    pool.wait_for("Ready", "False", reason)
    assert (
        eventually(lambda: pool.kube.list("Event", fields=f"reason={reason}"), "an Event")[0]["type"]
        == "Warning"
    )
    assert pool.untouched()


def test_scaling_starts_once_the_obstacle_is_gone(overloaded):
    overloaded["hpa"].kube.delete("HorizontalPodAutoscaler", "chart")
    overloaded["service"].kube.delete("Service", "pfcp")
    overloaded["service"].kube.apply(service(8805, clusterIP="None"))
    eventually(lambda: all(overloaded[case].replicas() > 2 for case in ("hpa", "service")), "scale-out")


def test_two_active_scalers_of_one_workload_both_stand_still(pools):  # noqa: F811
    pool = pools(replicas=2)
    pool.wait_for("Ready", "True", "Scaling")
    pool.kube.apply(scaler("second", minReplicas=7, metrics={"port": pool.port}))
    assert '"second"' in pool.wait_for("TargetValid", "False", "OtherAutoscaler")["message"]
    assert '"upf"' in pool.wait_for("TargetValid", "False", "OtherAutoscaler", name="second")["message"]
    assert pool.replicas() == 2
    pool.kube.patch("UPFScaler", "second", {"spec": {"mode": "Observe"}})
    pool.wait_for("Ready", "True", "Scaling")
    pool.wait_for("Ready", "True", "Observing", name="second")
    assert (pool.status("second")["desired"], pool.replicas()) == (7, 2)


def test_a_pod_is_no_capacity_until_it_is_associated(pools):  # noqa: F811
    pool = pools(replicas=2, sessions=0, spec=None)
    pool.peers = 0
    pool.kube.apply(scaler(metrics={"port": pool.port}))
    pool.wait_for("MetricsValid", "True")
    assert (pool.status()["accepting"], pool.status()["booting"]) == (0, 2)
    pool.peers = 1
    eventually(lambda: pool.status()["accepting"] == 2, "capacity")


def test_observing_counts_the_pods_that_no_gateway_has_been_told_of(pools):  # noqa: F811
    pool = pools(replicas=2, spec={"mode": "Observe", "drain": {"method": "gateway"}})
    pool.wait_for("MetricsValid", "True")
    assert [pool.status()[field] for field in ("accepting", "booting", "desired")] == [2, 0, 2]


def test_a_floor_that_is_no_number_is_named(pools):  # noqa: F811
    pool = pools(replicas=2)
    pool.kube.patch("UPFScaler", "upf", {"metadata": {"annotations": {"trimtab.io/min-replicas": "ten"}}})
    assert "trimtab.io/min-replicas" in pool.wait_for("Ready", "False", "InvalidAnnotation")["message"]


def test_nothing_is_written_while_nothing_changes(pools, operator):  # noqa: F811
    pool = pools(replicas=2)
    pool.wait_for("Ready", "True", "Scaling")

    def versions():
        kinds = ("UPFScaler", "Deployment", "Pod", "Event")
        return [each["metadata"]["resourceVersion"] for kind in kinds for each in pool.kube.list(kind)]

    before = versions()
    stays(lambda: versions() == before, "no write", for_s=12, every_s=2)
    assert "finalizers" not in pool.kube.get("UPFScaler", "upf")["metadata"]
    assert requests.get(f"http://127.0.0.1:{operator.health_port}/healthz", timeout=10).ok
    page = requests.get(f"http://127.0.0.1:{operator.metrics_port}/metrics", timeout=10).text
    assert f'trimtab_upf_sessions{{name="upf",resource_namespace="{pool.kube.namespace}"}} 20.0' in page
    assert "trimtab_leader 1.0" in page
