import time

import pytest

from tests.e2e.gateway.pool import GATEWAY, SELECTOR
from tests.e2e.pool import eventually

REMOVAL = (
    "deployment,service,endpointslice,configmap,lease,poddisruptionbudget,rolebinding,role,serviceaccount"
)


def test_a_pool_grows_and_shrinks_under_an_smf_that_knows_one_address_while_the_gateway_is_killed(pool):
    scaler = {"metrics": {"profile": "gateway"}, "maxReplicas": 4}
    calling = [f"--smf={GATEWAY}.{pool.namespace}.svc.cluster.local."]
    pool.start(scaler=scaler, upf_arguments=calling, sessions_per_pod=8, sessions=3, hold_s=4)
    pool.wait_for_condition("GatewayReady", "True")
    pool.offer(30)
    pool.wait_for_size(4)
    eventually(lambda: all(pod["attempts"] for pod in pool.view()["pods"].values()), "sessions on every pod")

    pool.signal_leader("KILL")
    pool.wait_for_new_sessions()
    pool.offer(3)
    pool.configure(maxReplicas=2)
    pool.wait_for_size(2)

    pool.pin_sessions(3)
    assert pool.settle(3) == 3
    assert list(pool.counts()["upfs"]) == [pool.kube.get("Service", GATEWAY)["spec"]["clusterIP"]]


def test_an_upgrade_and_a_lost_leader_cut_nothing_and_the_gateway_outlives_its_scaler(pool):
    """The UPFs only listen, and their reports still arrive."""
    scaler = {"maxReplicas": 2, "gateway": {"smf": {"podLabels": {"app": "smf"}}}}
    pool.start(scaler=scaler, sessions=2, hold_s=1)
    pool.pin_sessions(25)
    pool.wait_for_standby()
    pool.upgrade_gateway()
    pool.wait_for_new_sessions()

    pool.kube.delete("UPFScaler", "upf")
    # Like a lost node, a frozen process closes no connection and stays Ready.
    frozen = pool.signal_leader("STOP")
    eventually(lambda: pool.leader() != frozen["metadata"]["name"], "the standby to take over")
    pool.wait_for_new_sessions()
    pool.cluster.signal(frozen, "CONT")
    assert pool.settle(25) == 25

    pool.kube.kubectl("delete", REMOVAL, f"--selector={SELECTOR}")
    eventually(lambda: not pool.replicas_of_gateway(), "the gateway to go")


@pytest.mark.exclusive
@pytest.mark.usefixtures("installed_afterwards")
def test_it_relays_without_the_api_server_the_operator_and_the_crd(pool, cluster):
    pool.start(scaler={"maxReplicas": 2}, sessions=10, hold_s=1)
    pool.pin_sessions(5)
    pool.wait_for_standby()
    pool.configure(mode="Observe")
    eventually(lambda: not pool.guarded(), "the pods to be handed back")
    cluster.operator.stop()
    cluster.kube.within(None).delete("CustomResourceDefinition", "upfscalers.trimtab.io")
    leader, before = pool.leader(), pool.counts()
    with cluster.apiserver_paused():
        time.sleep(12)  # longer than the SMF waits for a response
    after = pool.counts()
    assert after["established"] > before["established"] + 50
    assert (after["blocked"], pool.leader()) == (before["blocked"], leader)
    assert pool.settle(5) == 5
