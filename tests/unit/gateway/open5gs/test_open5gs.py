"""Real Open5GS on both sides of the gateway. TRIMTAB_OPEN5GS names a folder with open5gs-smfd and -upfd."""

import asyncio
import os
from contextlib import suppress

import pytest
import yaml
from pyroute2 import netns

from tests.cluster.programs import REPOSITORY
from tests.unit.gateway.open5gs.core import VARIABLE, Core, ip
from tests.unit.gateway.open5gs.neighbours import SCP, SMF
from tests.unit.gateway.process import GatewayProcess
from tests.unit.gateway.rig import FIRST, SECOND, STABLE, A, B, C, until
from tests.unit.gateway.sbi import RELEASE_COMMAND, parts_of
from trimtab.gateway.settings import Timing

pytestmark = pytest.mark.skipif(VARIABLE not in os.environ, reason=f"{VARIABLE} names no Open5GS binaries")
SETTINGS = {"smf_addresses": [SMF], "timing": Timing()}


@pytest.fixture(autouse=True)
def _network():
    """A network namespace of the test's own, for the tun devices and routes. It needs root."""
    name = f"trimtab-open5gs-{os.getpid()}"
    netns.pushns(name)
    yield
    netns.popns()
    netns.remove(name)


@pytest.fixture
async def core(tmp_path):
    core = Core(tmp_path)
    yield core
    await core.stop()


async def start_smf(core):
    core.start_smf()
    await until(lambda: core.gauge(SMF, "pfcp_peers_active"))


async def start(rig, core, *, calls=False, **settings):
    rig.start_gateway(**SETTINGS | settings)
    rig.enlist(A, B)
    rig.amfs = [SCP]
    for address in (A, B):
        core.start_upf(address, calls=calls)
    await rig.associated()
    await start_smf(core)
    return await core.attach(5)


async def test_traffic_passes_through_every_pod_across_a_kill_and_a_scale_in(core, tmp_path):
    gateway = GatewayProcess(tmp_path, STABLE, sessionsPerPod=4, smfAddresses=[SMF], accepting=[A, B])
    try:
        for address in (A, B, C):
            core.start_upf(address)
        await until(lambda: gateway.associated() == {A, B})
        await start_smf(core)
        ues = await core.attach(8)
        gateway.configure(accepting=[A, B, C])
        await until(lambda: C in gateway.associated())
        ues += await core.attach(2)
        assert [ue.upf for ue in ues] == [A] * 4 + [B] * 4 + [C] * 2
        await core.assert_traffic_passes(ues)

        gateway.configure(accepting=[B, C], draining=[A])
        await until(lambda: not gateway.pods()[A]["accepting"])
        gateway.kill()
        await core.assert_traffic_passes(ues)
        gateway.start()
        await until(lambda: gateway.associated() == {A, B, C})
        while ues[0].upf == A:
            await core.neighbours.detach(ues.pop(0))
            ues += await core.attach(1)
            await core.assert_traffic_passes(ues)
        counted = [pod["sessions"] for pod in gateway.pods().values()]
        assert counted == [core.gauge(address) for address in (A, B, C)] == [0, 5, 5]

        core.kill(A)
        gateway.configure(draining=[])
        await until(lambda: A not in gateway.pods())
        for ue in (ues[0], ues[-2]):
            await core.assert_paged(ue)
        await core.assert_traffic_passes(ues)
        assert core.gauge(SMF, "pfcp_sessions_active") == len(ues)
    finally:
        gateway.kill()


@pytest.mark.parametrize("calls", [True, False])
async def test_sessions_outlive_a_move_of_the_gateway(rig, core, calls):
    ues = await start(rig, core, own=FIRST, calls=calls)
    rig.stop_gateway()
    rig.start_gateway(own=SECOND, **SETTINGS)
    await core.assert_traffic_passes(ues)
    await rig.associated()
    await asyncio.sleep(20)  # until the pods have given up on the peers that only knocked
    await core.neighbours.detach(ues.pop())
    ues += await core.attach(2)
    for ue in ues:
        await core.assert_paged(ue)
    await core.assert_traffic_passes(ues)
    assert rig.counted() == [core.gauge(A), core.gauge(B)] == [3, 3]


@pytest.mark.parametrize("calls", [True, False])
async def test_an_establishment_that_is_repeated_to_the_next_leader_makes_one_working_session(
    rig, core, calls
):
    await start(rig, core, own=FIRST, calls=calls)
    rig.gateway._relay.on_response = lambda *_: None
    attaching = asyncio.create_task(core.attach(1))
    await until(lambda: core.gauge(B) == 3)
    rig.stop_gateway()
    rig.start_gateway(own=SECOND, **SETTINGS)
    await core.assert_traffic_passes(await attaching)
    assert rig.counted() == [core.gauge(A), core.gauge(B)] == [3, 3]


@pytest.mark.parametrize("calls", [True, False])
async def test_requests_that_the_smf_gives_up_while_no_gateway_runs_hold_up_no_drain(rig, core, calls):
    ues = await start(rig, core, own=FIRST, calls=calls)
    rig.gateway._relay.on_response = lambda *_: None
    attaching = asyncio.create_task(core.neighbours.attach())
    await until(lambda: core.gauge(B) == 3)
    rig.stop_gateway()
    with suppress(AssertionError):
        await core.neighbours.detach(ues.pop(0))
    await until(lambda: core.gauge(SMF, "pfcp_sessions_active") == 4)
    attaching.cancel()
    assert [core.gauge(A), core.gauge(B)] == [3, 3]

    rig.start_gateway(own=SECOND, **SETTINGS)
    await until(lambda: rig.counted() == [2, 2] and core.gauge(A) == 2, 60)
    await core.assert_traffic_passes(ues)
    while ues[-1].upf == B:
        await core.neighbours.detach(ues.pop())
    await until(lambda: core.gauge(B) == 0)
    ues += await core.attach(2)
    await core.assert_traffic_passes(ues)
    assert rig.counted() == [core.gauge(A), core.gauge(B)] == [3, 1]


async def test_a_restarted_upf_carries_its_traffic_again(rig, core):
    ues = await start(rig, core, on_pod_restart="Restore")
    core.kill(A)
    await asyncio.sleep(1)
    core.start_upf(A)
    await until(lambda: rig.tally.restored == 3)
    await core.assert_traffic_passes(ues)
    assert rig.counted() == [core.gauge(A), core.gauge(B)] == [3, 2]
    await until(lambda: not rig.gateway.node.state.lost)


async def test_without_a_gateway_the_smf_tells_a_dead_upfs_ues_to_start_again(core):
    for address in (A, B):
        core.start_upf(address)
    core.start_smf([A, B])
    await until(lambda: core.gauge(SMF, "pfcp_peers_active") == 2)
    (ue,) = await core.attach(1)
    core.kill(ue.upf)
    assert parts_of(await asyncio.wait_for(ue.transfers.get(), 60)) == RELEASE_COMMAND


@pytest.mark.parametrize("fate", ["gone", "restarted", "silent"])
async def test_a_dead_pods_ues_are_told_the_same_and_the_others_are_untouched(rig, core, fate):
    ues = await start(rig, core)
    core.kill(B)
    if fate == "gone":
        rig.remove(B)
    elif fate == "restarted":
        await asyncio.sleep(1)
        core.start_upf(B)
    for ue in ues[3:]:
        assert parts_of(await core.neighbours.obey_release(ue)) == RELEASE_COMMAND
    await until(lambda: core.gauge(SMF, "pfcp_sessions_active") == 3)
    await until(lambda: [ue.released for ue in ues] == [False] * 3 + [True] * 2)
    assert all(ue.transfers.empty() for ue in ues)
    await core.assert_traffic_passes(ues[:3] + await core.attach(2))


@pytest.mark.parametrize("own", [None, FIRST], ids=["alone", "behind a Service"])
async def test_a_restart_of_the_smf_leaves_no_orphans(rig, core, own):
    await start(rig, core, own=own)
    core.kill(SMF)
    await asyncio.sleep(1)
    await start_smf(core)
    await until(lambda: rig.counted() == [core.gauge(A), core.gauge(B)] == [0, 0])
    await rig.associated()
    await core.assert_traffic_passes(await core.attach(4))


async def test_a_upf_with_the_shipped_values_calls_the_gateway_and_carries_traffic(rig, core):
    pod = "192.0.2.2"
    ip("link add eth0 type veth peer name node", f"address add {pod}/32 dev eth0", "link set eth0 up")
    ip("tuntap add name ogstun mode tun", "link set ogstun up")
    values = (REPOSITORY / "manifests/open5gs/values.yaml").read_text().replace("upf-gateway", STABLE)
    rig.start_gateway(own=FIRST, **SETTINGS)
    rig.enlist(pod)
    core.run("upf", pod, yaml.safe_load(values)["upf"]["customOpen5gsConfig"])
    await rig.associated()
    await start_smf(core)
    await core.assert_traffic_passes(await core.attach(2, tun="ogstun"))
    assert (core.gauge(pod), rig.view().pods[pod].n3) == (2, pod)
    assert rig.gateway.pool.links[pod].approach.face is rig.gateway.node.front
