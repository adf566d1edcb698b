"""Two real replicas under their own Role, on loopback, while they and the API server fail."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import requests

from tests.apiserver.rig import scaler
from tests.cluster import wait_until
from tests.unit.gateway.rig import FIRST, OTHER, SECOND, SIDE, SMF, STABLE, A, B, C, Rig, Services, until
from trimtab.gateway.node import Flaw
from trimtab.gateway.replica import Replica
from trimtab.gateway.smf import SMFAssociation
from trimtab.kube.api import connect
from trimtab.upf.gateway.objects import Image, behind_service, settings_of
from trimtab.upf.spec import GatewaySpec, UPFScalerSpec

NAME = "upf-gateway"


async def eventually(check, what):
    return await asyncio.to_thread(wait_until, check, what, timeout_s=120)


def page(address, path):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://{address}:9090{path}", timeout=2)


def add_pod(kube, name, address, labels, ports=()):
    spec = {"containers": [{"name": "main", "image": "none", "ports": list(ports)}]}
    kube.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}
    )
    status = {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
    kube.patch("Pod", name, {"status": status}, "status")


class Replicas:
    def __init__(self, cluster, kube, rig, folder):
        spec = UPFScalerSpec.model_validate(scaler()["spec"])
        settings = settings_of(spec, address=STABLE, second_address=SIDE, pod_selector="app=upf")
        for kind, body in behind_service(NAME, settings, GatewaySpec(), Image("none", []))[:-1]:
            kube.apply({"apiVersion": kind.api_version, "kind": kind.name} | body)
        for number, address in enumerate((FIRST, SECOND)):
            add_pod(kube, f"gateway-{number}", address, {"trimtab.io/gateway": NAME})
        add_pod(kube, "upf", A, {"app": "upf"})
        add_pod(kube, "smf", SMF, {"app": "smf"})
        self.processes = {}
        self.services = rig.parts[STABLE] = Services()
        self._folder = folder
        self.environment = {
            "KUBECONFIG": str(cluster.kubeconfig_of(kube.namespace, NAME)),
            "POD_NAMESPACE": kube.namespace,
        }

    def start(self, address):
        command = [Path(sys.executable).with_name("trimtab"), "gateway", f"--name={NAME}"]
        self.processes[address] = subprocess.Popen(
            [*command, f"--state={self._folder / address}"],
            env=os.environ | self.environment | {"POD_NAME": "gateway", "POD_IP": address},
        )

    def kill(self, address):
        self.processes[address].kill()
        self.processes.pop(address).wait()

    async def sessions_at(self, address):
        """Waits for that replica to lead. An EndpointSlice takes no loopback address, so the test routes."""
        self.services.leader = address

        def associated():
            response = page(address, "/pool")
            return response.ok and [pod for pod in response.json()["pods"].values() if pod["associated"]]

        return (await eventually(associated, f"{address} to lead"))[0]["sessions"]


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.stop()


@pytest.fixture
async def replicas(cluster, kube, rig, tmp_path):
    replicas = Replicas(cluster, kube, rig, tmp_path)
    yield replicas
    for address in list(replicas.processes):
        replicas.kill(address)


@pytest.fixture
async def leader(replicas, kube, tmp_path, monkeypatch):
    """A replica in this process, with the default settings."""
    location = "kubernetes.aio.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION"
    monkeypatch.setattr(location, replicas.environment["KUBECONFIG"])
    replicas.services.leader = FIRST
    async with connect() as api:
        replica = Replica(
            api, namespace=kube.namespace, name=NAME, pod="gateway", address=FIRST, folder=tmp_path
        )
        running = asyncio.create_task(replica.run())
        await until(lambda: replica.gateway)
        yield replica
        running.cancel()
        await asyncio.wait([running])
    gc.unfreeze()


async def test_an_earlier_term_is_freed(kube, leader):
    journal = weakref.ref(leader.gateway.node.journal)
    kube.patch("Lease", NAME, {"spec": {"holderIdentity": f"gone {SECOND}"}})
    await until(lambda: leader.gateway is None)
    await until(lambda: leader.gateway)
    assert journal() is None


async def test_by_default_no_pod_replaces_a_silent_smf_until_the_smfs_pod_goes(
    kube, rig, leader, monkeypatch
):
    add_pod(kube, "other", OTHER, {})
    await rig.start_upf(A)
    await rig.start_smf()
    await until(lambda: leader.gateway.node.state.smf.pod)
    await rig.open(2)
    await rig.kill(SMF)
    monkeypatch.setattr(SMFAssociation, "vacant", True)
    node, knocking = leader.gateway.node, asyncio.create_task(rig.start_smf(OTHER))
    before = node.tally.flaws[Flaw.STRANGER]
    await until(lambda: node.tally.flaws[Flaw.STRANGER] > before + 8 or knocking.done())
    assert (node.state.smf.ip, rig.parts[A].sessions) == (SMF, 2)

    # Its address has already passed to another pod.
    add_pod(kube, "heir", SMF, {})
    kube.delete("Pod", "smf")
    await knocking
    await until(lambda: rig.parts[A].sessions == 0)


async def test_an_amf_is_a_pod_that_declares_the_port_of_ngap(kube, leader):
    add_pod(kube, "amf", B, {}, [{"containerPort": 7777}, {"containerPort": 38412, "protocol": "SCTP"}])
    add_pod(kube, "pcf", C, {}, [{"containerPort": 7777}])
    assert await leader.gateway.release._find_amfs() == [B]


async def test_sessions_and_counts_outlive_each_failure(cluster, kube, rig, replicas):
    replicas.start(FIRST)
    await eventually(lambda: page(FIRST, "/pool").ok, "a leader")
    replicas.start(SECOND)
    await rig.start_upf(A, smf=STABLE)
    await replicas.sessions_at(FIRST)
    await rig.start_smf()
    await rig.open(3)
    await eventually(lambda: page(SECOND, "/readyz").ok, "the standby")

    with cluster.apiserver_paused():
        replicas.kill(FIRST)
        replicas.start(FIRST)
        assert await replicas.sessions_at(FIRST) == 3
        assert None not in await rig.open(1)
        await eventually(lambda: page(SECOND, "/readyz").ok, "the standby to follow again")

    replicas.processes[FIRST].send_signal(signal.SIGSTOP)
    assert await replicas.sessions_at(SECOND) == 4
    await rig.open(1)
    replicas.processes[FIRST].send_signal(signal.SIGCONT)
    await eventually(
        lambda: page(FIRST, "/readyz").ok and not page(FIRST, "/pool").ok, "the old leader to follow"
    )

    replicas.processes[SECOND].terminate()
    assert await replicas.sessions_at(FIRST) == 5
    assert (await rig.cut(), await rig.parts[A].report()) == (0, 5)

    # With both journals lost, only the ConfigMap is left.
    for address in (FIRST, SECOND):
        replicas.kill(address)
    replicas.start(SECOND)
    assert await replicas.sessions_at(SECOND) is None
    assert (await rig.cut(), rig.parts[A].sessions) == (0, 5)
