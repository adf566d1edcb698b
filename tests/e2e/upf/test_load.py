"""The size of the pool follows its load."""

import re
from hashlib import sha256

import pytest

from tests.apiserver.trainer_rig import config_map
from tests.cluster import Cluster
from tests.e2e.pool import eventually
from tests.e2e.upf.scenes import finish_the_drain, for_a_while, hold_a_drain_open
from trimtab.trainer.store import KEY, MODEL_LABEL
from trimtab_models.upf.policy import header

SOURCES = {"pods": {}, "prometheus": {"prometheus": {"url": Cluster.prometheus_url}}}
# The law does not shrink a pool in its first minute.
PAST_WARM_UP_S = 80


@pytest.mark.parametrize(
    ("source", "kind", "drain", "algorithm"),
    [
        ("pods", "Deployment", "label", "ppo"),
        ("prometheus", "Deployment", "webhook", "qlearning"),
        ("pods", "StatefulSet", "webhook", "erlang"),
        ("prometheus", "StatefulSet", "label", "ppo"),
    ],
)
def test_the_pool_follows_a_load_that_rises_and_falls(pool, source, kind, drain, algorithm):
    scaler = {"metrics": SOURCES[source], "policy": {"algorithm": algorithm}}
    pool.start(kind=kind, drain=drain, sessions=15, scaler=scaler)

    pool.offer(80)
    eventually(lambda: len(pool.accepting()) >= 5, "room for 80 sessions")
    pool.play([(0, 80), (20, 15)])
    eventually(lambda: pool.replicas() <= 3 and len(pool.pods()) <= 3, "the pool to shrink", timeout_s=300)

    pool.assert_no_cuts()
    assert pool.status()["algorithm"] == algorithm


def test_an_outage_holds_the_pool_and_then_it_shrinks_by_steps(pool):
    pool.start(replicas=5, sessions=70, scaler={"minReplicas": 1, "maxReplicas": 5})
    eventually(lambda: pool.counts()["completed"] > 600, "half a minute of load")
    pods = pool.names()

    pool.smf("/outage")
    pool.wait_for_reason("Outage")
    for_a_while(lambda: pool.accepting() == pods, "every pod staying open", for_s=50)

    pool.configure(policy={"outageHold": "1s"})
    first_step = eventually(lambda: (desired := pool.status()["desired"]) < 5 and desired, "a smaller pool")
    assert first_step > 1
    pool.assert_no_cuts()


def test_a_corrupt_model_is_set_aside_and_the_shipped_one_drains_and_grows_the_pool(pool):
    closed = hold_a_drain_open(pool)
    pods = pool.names()
    # Its name matches its content, so it is the reader that has to refuse it.
    cut_short = header("ppo").shipped_path.read_bytes()[:1000]
    name = f"upf-ppo-{sha256(cut_short).hexdigest()[:12]}"
    pool.kube.create(config_map(name, KEY, cut_short, {MODEL_LABEL: "upf-ppo"}))

    pool.configure(policy={"model": name})
    assert name in pool.wait_for_condition("ModelValid", "False", "ModelUnusable")["message"]
    finish_the_drain(pool, pods, closed)
    pool.configure(maxReplicas=4)
    pool.offer(80)
    pool.wait_for_size(4)

    assert (pool.status()["model"]["live"], pool.status()["algorithm"]) == ("shipped", "ppo")
    pool.assert_no_cuts()


def test_an_annotation_pins_a_floor_for_a_planned_event(pool):
    pool.start()
    pool.annotate("min-replicas", "4")
    pool.wait_for_size(4)
    pool.wait_for_reason("Floor")

    pool.annotate("min-replicas", None)
    eventually(lambda: len(pool.pods()) < 4, "the pool to shrink", timeout_s=300)
    pool.assert_no_cuts()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("reason", "limit", "strain"),
    [
        ("CPU", {"cpuPerPod": "25m"}, {"cores": 0.06}),
        ("Throughput", {"throughputPerPod": "400k"}, {"bits_per_s": 1e6}),
    ],
    ids=["cpu", "throughput"],
)
def test_a_resource_that_runs_out_before_sessions_grows_the_pool(pool, source, reason, limit, strain):
    pool.start(replicas=1, sessions=3, scaler={"minReplicas": 1, "metrics": SOURCES[source], **limit})
    pool.upf(min(pool.names()), "/strain", **strain)

    pool.wait_for_reason(reason)
    eventually(lambda: len(pool.accepting()) >= 2, "another pod")
    pool.assert_no_cuts()


def test_a_missing_signal_forbids_scale_in_however_idle_the_others_are(pool):
    pool.start(replicas=3, sessions=3, scaler={"minReplicas": 3, "cpuPerPod": "1"})
    pods = pool.names()
    pool.upf(min(pods), "/spoil", fault="empty")
    pool.wait_for_condition("MetricsValid", "False")

    pool.configure(minReplicas=1)
    for_a_while(lambda: pool.names() >= pods and not pool.closed(), "no drain", for_s=PAST_WARM_UP_S)
    pool.assert_no_cuts()


def test_sessions_admitted_above_the_limit_count_as_loss(pool, cluster):
    pool.start(sessions=40, sessions_per_pod=10, session_limit=4096, scaler={"maxReplicas": 2})
    series = re.compile(rf'^trimtab_upf_blocking_rate{{.*"{pool.namespace}".*}} (\S+)$', re.MULTILINE)

    eventually(
        lambda: any(float(rate) > 0.1 for rate in series.findall(cluster.operator.metrics())),
        "the excess in the operator's metrics",
    )
    pool.wait_for_condition("ScalingLimited", "True", "AtMaximum")
    assert pool.audit()["blocked"] == 0

    pool.configure(maxReplicas=5)
    pool.wait_for_size(5)
    pool.assert_no_cuts()


@pytest.mark.exclusive  # On a crowded machine pods boot slowly, and the law then looks further ahead.
@pytest.mark.parametrize("fault", ["Unschedulable", "Crashing"])
def test_pods_that_cannot_start_are_not_capacity_and_the_count_does_not_run_away(pool, cluster, fault):
    working = len(cluster.nodes)
    apart = {"labelSelector": {"matchLabels": {"app": "upf"}}, "topologyKey": "kubernetes.io/hostname"}
    one_a_node = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    pool.start(
        replicas=working,
        pod_spec={"affinity": one_a_node} if fault == "Unschedulable" else {},
        scaler={"minReplicas": working, "maxReplicas": 40},
    )
    if fault == "Crashing":
        pool.kube.patch("ConfigMap", "upf", {"data": {"SESSION_LIMIT": "plenty"}})

    needed = working + 1
    pool.offer(20 * needed)
    pool.wait_for_condition("PodsUnavailable", "True", fault)
    # Erlang B asks for 5. After so sharp a step the law may ask for 11, and a quarter more stand in.
    for_a_while(lambda: pool.replicas() <= 14, "a bounded count", for_s=30)

    assert pool.status()["accepting"] <= working < pool.replicas()
    pool.assert_no_cuts()
