"""The operator and the agent as processes, on a real API server and real kernel queues."""

import os
import signal
import time
from contextlib import ExitStack

import pytest

from tests.apiserver.rig import eventually, operator  # noqa: F401
from tests.apiserver.traffic_rig import AgentNode, adaptive, policy, run_pod, wait_for
from tests.apiserver.trainer_rig import Trainer, config_map, install_trainer
from tests.cluster.errors import ApiError
from tests.cluster.waiting import stays
from tests.e2e.traffic.wire import flows
from tests.unit.traffic.links import always, rows_until
from trimtab.trainer import record
from trimtab.trainer.rollout import ROLLOUT, Rollout
from trimtab.trainer.store import KEY, MODEL_LABEL, model_name

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
UNTOUCHED = [("lo", "noqueue", "0:"), ("eth0", "noqueue", "0:")]
VOICE = {"name": "voice", "match": [{"port": 5060}], "committed": "2M"}


def with_match(**match):
    return {"classes": [{"name": "a", "match": [match]}]}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"capacity": {}}, "either rate or adaptive"),
        ({"capacity": {"rate": "1M"} | adaptive("10.0.0.1")}, "either rate or adaptive"),
        ({"capacity": {"rate": "100mbps"}}, "spec.capacity.rate"),
        ({"capacity": {"adaptive": {"min": "1M", "max": "2M"}}}, "probeAddress: Required"),
        ({"classes": [VOICE, VOICE]}, "Duplicate"),
        ({"podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "take values"),
        (with_match(protocol="ICMP", port=7), "never match"),
        (with_match(protocol="TCP", qfi=7), "never match"),
        (with_match(port=9, endPort=8), "endPort"),
    ],
)
def test_the_api_server_refuses(cluster, spec, cause):
    with pytest.raises(ApiError, match=cause):
        cluster.kube.create(policy(**spec))


@pytest.fixture(scope="module")
def node(cluster, operator, tmp_path_factory):  # noqa: F811
    with AgentNode(cluster, tmp_path_factory.mktemp("agent")) as node:
        node.start()
        yield node
        assert [line for log in node.logs for line in log.read_text().splitlines() if "ERROR" in line] == []


FAULTS = {
    "overcommitted": ({"capacity": {"rate": "1M"}, "classes": [VOICE]}, "Ready", "InvalidSpec", "commit 2M"),
    "nobody": ({"app": "nobody"}, "Ready", "NoPods", "podSelector"),
    "host": ({}, "Ready", "HostNetwork", 'pod "host"'),
    "elsewhere": ({}, "Ready", "NoAgent", "node edge-2"),
    "tunnel": ({"interface": "ogstun"}, "Ready", "NoInterface", '"ogstun"'),
    "foreign": ({}, "Ready", "ForeignQueue", "tbf"),
    "younger": ({}, "Ready", "Overlap", '"older"'),
    "hidden": ({"classes": [{"name": "all"}, VOICE]}, "ClassesMatch", "ClassHidden", '"voice"'),
    "deaf": ({"capacity": adaptive("10.77.0.9", fallback="7M")}, "ProbesAnswered", "ProbesLost", "7M"),
    "watching": ({"mode": "Observe", "capacity": adaptive("10.77.1.1")}, "Ready", "Observing", ""),
}


@pytest.fixture(scope="module")
def faults(cluster, node):
    """All at once, so that their waits overlap."""
    with ExitStack() as stack:
        kube = stack.enter_context(cluster.kube.fresh_namespace())
        ends = {name: node.pod(kube, name, name)[0] for name in FAULTS if name not in ("host", "elsewhere")}
        run_pod(kube, "host", labels={"app": "host"}, address="10.77.2.1", hostNetwork=True)[1]()
        kube.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "edge-2"}})
        stack.callback(kube.delete, "Node", "edge-2")
        run_pod(kube, "elsewhere", labels={"app": "elsewhere"}, address="10.77.2.2", nodeName="edge-2")[1]()
        kube.delete("Pod", "nobody", grace_s=0)
        ends["foreign"].batch("tc", "qdisc add dev eth0 root handle 1: tbf rate 1mbit burst 9k limit 90k")
        kube.apply(policy("older", "younger", capacity={"rate": "3M"}))
        kube.apply(*(policy(name, **{"app": name} | spec) for name, (spec, *_) in FAULTS.items()))
        yield kube, ends


@as_root
@pytest.mark.parametrize("name", FAULTS)
def test_a_condition_names_the_cause(faults, name):
    _, condition, reason, cause = FAULTS[name]
    assert cause in wait_for(faults[0], condition, reason, name)["message"]


@as_root
def test_faults_leave_the_queues_as_stated(faults):
    kube, ends = faults
    for name in ("overcommitted", "watching", "foreign", "younger", "deaf"):
        wait_for(kube, *FAULTS[name][1:3], name)
    assert ends["overcommitted"].qdiscs() == ends["watching"].qdiscs() == UNTOUCHED
    assert ("eth0", "tbf", "1:") in ends["foreign"].qdiscs()
    assert (ends["younger"].trunk_rate(), ends["deaf"].trunk_rate()) == ("3Mbit", "7Mbit")
    kube.delete("TrafficPolicy", "older")
    eventually(lambda: ends["younger"].trunk_rate() == "20Mbit", "the younger policy to take over")


@as_root
def test_a_shared_capacity_is_divided_as_replicas_change(node, kube):
    first, _ = node.pod(kube, "first")
    kube.apply(policy(capacity={"rate": "30Mbit", "scope": "Shared"}, classes=[VOICE]))
    eventually(lambda: first.trunk_rate() == "30Mbit", "the whole rate")
    second, _ = node.pod(kube, "second")
    run_pod(kube, "third", labels={"app": "app"}, address="10.77.2.3", nodeName="edge-2")[1]()
    eventually(lambda: first.trunk_rate() == second.trunk_rate() == "10Mbit", "a third each")
    kube.delete("Pod", "third", grace_s=0)

    def summed():
        status = wait_for(kube, "Ready", "Shaping")
        (link,) = status["links"]
        return (status["shaped"], link["rate"], link["classes"][0]["committed"]) == (2, "30M", "2M")

    eventually(summed, "the sum over two pods")


@as_root
def test_a_restarted_agent_adopts_its_queues_and_clears_those_of_a_deleted_policy(node, kube):
    kept, _ = node.pod(kube, "kept", "kept")
    dropped, _ = node.pod(kube, "dropped", "dropped")
    kube.apply(*(policy(name, name, direction="Both", classes=[VOICE]) for name in ("kept", "dropped")))
    for name in ("kept", "dropped"):
        wait_for(kube, "Ready", "Shaping", name)
    # The kernel numbers each new leaf afresh, so equal handles mean the very same queues.
    queues = kept.qdiscs()
    node.process.send_signal(signal.SIGKILL)
    node.process.wait()
    kube.delete("TrafficPolicy", "dropped")
    kube.patch("TrafficPolicy", "kept", {"spec": {"capacity": {"rate": "9M"}}})
    node.start()
    eventually(lambda: kept.trunk_rate() == "9Mbit" and dropped.qdiscs() == UNTOUCHED, "the new agent")
    assert kept.qdiscs() == queues

    kube.patch("TrafficPolicy", "kept", {"spec": {"capacity": {"rate": "1M"}}})
    wait_for(kube, "Ready", "InvalidSpec", "kept")
    assert (kept.qdiscs(), kept.trunk_rate()) == (queues, "9Mbit")
    kube.delete("TrafficPolicy", "kept")
    eventually(lambda: kept.qdiscs() == UNTOUCHED, "the interface to be restored")


@as_root
def test_a_paused_policy_keeps_its_pods_and_its_rate_until_it_is_resumed(node, kube):
    first, _ = node.pod(kube, "first", "first")
    second, _ = node.pod(kube, "second", "second")
    kube.apply(policy(app="first"))
    wait_for(kube, "Ready", "Shaping")
    queues = first.qdiscs()

    edited = policy(app="second", capacity={"rate": "9M"})
    kube.apply(edited | {"metadata": {"name": "link", "annotations": {"trimtab.io/paused": "true"}}})
    wait_for(kube, "Ready", "Paused")
    held = (queues, "20Mbit", UNTOUCHED)
    stays(lambda: (first.qdiscs(), first.trunk_rate(), second.qdiscs()) == held, "the edit waiting", for_s=3)

    kube.apply(edited)
    eventually(lambda: first.qdiscs() == UNTOUCHED and second.trunk_rate() == "9Mbit", "the edit")


@as_root
def test_a_stopped_agent_leaves_the_fallback_rate(node, kube):
    near, far = node.pod(kube, "app")
    kube.apply(policy(capacity=adaptive(far.address, max="30M")))
    eventually(near.trunk_rate, "the queues")
    with flows(near, far, 3, bulk=()):
        eventually(lambda: near.trunk_rate() != "20Mbit", "the rate to move")
    node.process.terminate()
    assert (node.process.wait(60), near.trunk_rate()) == (0, "20Mbit")
    node.start()


@as_root
def test_the_agent_uses_the_model_that_the_trainer_promotes(cluster, node, kube, tmp_path):
    near, far = node.pod(kube, "app")
    timid = always(0.3).model()
    old, kind = model_name(timid), "traffic-qlearning"
    uid = kube.apply(policy(capacity=adaptive(far.address)))["metadata"]["uid"]

    def served():
        return wait_for(kube, "Ready", "Shaping").get("model", {}).get("live")

    kube.create(config_map(old, KEY, timid.to_bytes(), {MODEL_LABEL: kind}))
    rollout = Rollout(kind=kind, live=old).model_dump_json(by_alias=True)
    kube.patch("TrafficPolicy", "link", {"metadata": {"annotations": {ROLLOUT: rollout}}})
    eventually(lambda: served() == old, "the timid model")
    # On a link with no bottleneck any other model would raise the rate from its fallback of 20M.
    with flows(near, far, 3, bulk=()) as rates_bps:
        pass
    assert rates_bps["bulk"] < 20e6

    # The last rows lie ahead, so that the shadow has new traffic to be tried on.
    kube.create(config_map(f"trimtab-history-{uid}", "content", record.encode(rows_until(time.time() + 600))))
    install_trainer(cluster)
    trainer = Trainer(cluster, tmp_path)
    trainer.start()
    try:
        eventually(lambda: served() not in (old, "shipped", "rule", None), "a model trained here")
    finally:
        trainer.kill()
    assert '"ERROR"' not in trainer.log()
