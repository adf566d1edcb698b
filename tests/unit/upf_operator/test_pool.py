"""When a pool is read again, and what is made of its pods."""

from types import SimpleNamespace

import pytest

from tests.apiserver import rig
from trimtab.kube.api import ApiError
from trimtab.kube.controller import Cluster
from trimtab.kube.kinds import POD
from trimtab.kube.objects import epoch_s, timestamp
from trimtab.kube.resource import Resource
from trimtab.upf import marks, watches
from trimtab.upf.blockers import find_blocker
from trimtab.upf.census import RESTART_S, Census
from trimtab.upf.handback import hand_back_orphans
from trimtab.upf.metrics.ledger import Account
from trimtab.upf.metrics.reading import Fault, Sample, Unknown
from trimtab.upf.pool import Pool
from trimtab.upf.spec import UPF_SCALER

LONG_AGO = "2020-01-01T00:00:00Z"


def metadata(name, owner=None, **more):
    usual = {"name": name, "uid": name, "namespace": "core", "resourceVersion": "1", "generation": 1}
    owners = [{"uid": owner, "controller": True}] if owner else []
    return {"metadata": usual | {"creationTimestamp": LONG_AGO, "ownerReferences": owners} | more}


def pod(name, owner="set", **more):
    status = {"podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    return metadata(name, owner, labels={marks.SCALER: "scaler"}, **more) | {"spec": {}, "status": status}


def scaler(method="label"):
    spec = rig.scaler(scaleTargetRef={"kind": "Deployment"}, drain={"method": method})["spec"]
    return Resource.of(UPF_SCALER, metadata("scaler") | {"spec": spec})


class Api:
    def __init__(self, *pods):
        self.workload = rig.deployment(1) | metadata("upf") | {"status": {"observedGeneration": 1}}
        self.pods, self.reads, self.patched = list(pods), 0, []

    async def get(self, *_):
        self.reads += 1
        return self.workload

    async def items(self, kind, namespace, **_):
        if namespace.startswith("forbidden"):
            raise ApiError(403, "forbidden")
        bodies = self.pods if kind is POD else [metadata("set", "upf") | {"spec": {"replicas": 1}}]
        return [each for each in bodies if each["metadata"]["namespace"] == namespace]

    async def patch(self, _kind, _namespace, name, _change):
        self.patched.append(name)
        return pod(name)


def cluster_of(*pods):
    return Cluster(api=Api(*pods), http=None, secrets=None)


async def read(cluster, method="label"):
    pool = Pool(cluster, scaler(method))
    await pool.refresh()
    return pool


@pytest.mark.parametrize(
    "news",
    [
        lambda pods, _: pods.store(pod("a", resourceVersion="2")),
        lambda pods, _: pods.store(pod("b")),
        lambda pods, _: pods.forget("a"),
        lambda _, workloads: workloads.store(metadata("upf", resourceVersion="2")),
        lambda _, workloads: workloads.forget("upf"),
    ],
)
async def test_a_pool_is_read_again_for_news_and_not_for_a_watchs_first_list(news):
    cluster = cluster_of(pod("a"))
    pool = await read(cluster)
    pods, workloads = cluster.mirror(watches.PODS), cluster.mirror(watches.WORKLOADS["Deployment"])
    for mirror, body in ((workloads, cluster.api.workload), (pods, pod("a"))):
        mirror.store(body)
        await pool.refresh()
    assert cluster.api.reads == 1

    news(pods, workloads)
    await pool.refresh()
    assert cluster.api.reads == 2


@pytest.mark.parametrize(
    ("method", "created", "reason"),
    [("gateway", LONG_AGO, "SharedSelector"), ("label", LONG_AGO, None), ("gateway", timestamp(4e9), None)],
    ids=["behind the gateway", "without it", "too new for its ReplicaSet to be listed"],
)
async def test_another_workloads_pod_under_the_selector_blocks_the_gateway(method, created, reason):
    cluster = cluster_of(pod("a"), pod("stranger", "other", creationTimestamp=created))
    blocker = find_blocker(cluster, scaler(method), (await read(cluster, method)).workload)
    assert (blocker and blocker.reason) == reason


@pytest.mark.parametrize(
    ("method", "down_s", "empty"),
    [("gateway", RESTART_S - 1, False), ("gateway", RESTART_S + 1, True), ("label", 1, True)],
)
async def test_a_crashed_pod_is_not_empty_while_the_gateway_may_restore_its_sessions(method, down_s, empty):
    crashed = pod("a", annotations={marks.CLOSED_AT: LONG_AGO, marks.TOLD: LONG_AGO})
    crashed["status"] |= {"containerStatuses": [{"state": {"waiting": {}}}]}
    crashed["status"]["conditions"] = [{"type": "Ready", "lastTransitionTime": "2020-01-02T00:00:00Z"}]
    account = Account(last=Sample(at_s=1, stamp=1, sessions=7), unknown=Unknown(Fault.UNREACHABLE, ""))
    pool, now_s = await read(cluster_of(crashed), method), epoch_s("2020-01-02T00:00:00Z") + down_s

    (standing,) = Census().take(
        pool, SimpleNamespace(accounts={"a": account}), scaler(method).spec.drain, now_s
    )
    assert standing.member.empty == empty


async def test_a_namespace_that_refuses_keeps_no_other_from_being_handed_back():
    places = [f"{kind}-{number}" for number in range(10) for kind in ("forbidden", "open")]
    cluster = cluster_of(*(pod(place, namespace=place) for place in places))
    for body in cluster.api.pods:
        cluster.mirror(watches.PODS).store(body)

    await hand_back_orphans(cluster)
    assert sorted(cluster.api.patched) == places[1::2]
