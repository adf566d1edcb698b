"""The sessions of a dead pod."""

import asyncio
from dataclasses import replace

import pytest

from tests.unit.gateway.rig import FORGETFUL, OTHER, SMF, TIMING, A, B, C, establish, next_second, until
from tests.unit.gateway.sbi import RELEASE_COMMAND, Server, parts_of
from tests.unit.pfcp import capture
from trimtab.gateway.open5gs import handle_of
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE
from trimtab.pfcp.messages import decode, encode

# Open5GS's answer to a UE that asks for the release of PDU session 1.
COMMANDED = (
    b'--=-x\r\nContent-Type: application/json\r\n\r\n{"n2SmInfoType":"PDU_RES_REL_CMD"}\r\n'
    b"--=-x\r\nContent-Id: 5gnas-sm\r\nContent-Type: application/vnd.3gpp.5gnas\r\n\r\n"
    b"\x2e\x01\x00\xd3\x24\r\n"
    b"--=-x\r\nContent-Id: ngap-sm\r\nContent-Type: application/vnd.3gpp.ngap\r\n\r\n\x10\r\n--=-x--\r\n"
)


async def released(rig, count):
    """Without the SMF having asked about them."""
    await until(lambda: rig.smf.ended["cut"] == count and not rig.gateway.node.state.lost)
    assert await rig.cut() == count


@pytest.mark.parametrize("takeover", [False, True])
async def test_the_sessions_of_a_pod_that_is_gone_are_released_and_no_others(rig, takeover):
    await rig.with_standins(A, B)
    await rig.open(5)
    await rig.kill(A)
    rig.remove(A)
    if takeover:
        rig.restart_gateway()
    await released(rig, 3)
    assert rig.held() == rig.counted() == [2]


async def test_so_are_those_of_a_restarted_pod(rig):
    await rig.with_standins(A, B)
    await rig.open(5)
    await rig.kill(A)
    await next_second()
    await rig.start_upf(A)
    await released(rig, 3)


async def test_and_those_that_an_smf_does_not_restore(rig):
    await rig.with_standins(A, on_pod_restart="Restore", timing=replace(FORGETFUL, memory_s=0.3))
    await rig.open(2)
    rig.smf._restore = lambda _: asyncio.sleep(0)
    await rig.kill(A)
    await next_second()
    await rig.start_upf(A)
    await released(rig, 2)


async def test_a_silent_pod_is_given_up_only_while_another_answers_and_is_emptied_if_it_returns(rig):
    await rig.with_standins(A, timing=replace(TIMING, dead_s=0.3))
    await rig.open(2)
    endpoint = rig.parts[A]._endpoint
    answer, endpoint._answer = endpoint._answer, lambda *_: None
    await until(lambda: not rig.view().pods[A].associated)
    await asyncio.sleep(0.7)
    assert rig.smf.ended["cut"] == 0
    await rig.start_upf(B)
    rig.enlist(B)
    await released(rig, 2)
    await until(lambda: rig.counted() == [0, 0])
    endpoint._answer = answer
    await until(lambda: rig.held() == rig.counted() == [0, 0])


@pytest.fixture
async def calls():
    """Of Open5GS's SMF, of an AMF that does not know the UE, and of one that does."""
    calls = []

    def server(address, *answer):
        return Server(address, lambda _, path, body: calls.append((address, path, body)) or answer)

    servers = [
        server(SMF, 200, {"content-type": 'multipart/related; boundary="=-x"'}, COMMANDED),
        server(OTHER, 400, {}, b""),
        server(C, 200, {}, b""),
    ]
    yield calls
    for each in servers:
        await each.stop()


async def refuse_the_report(rig, amfs):
    smf, upf = await rig.with_scripts(A)
    seid, rig.amfs = await establish(smf, upf), amfs
    rig.remove(A)
    report = await smf.next()
    assert elements.ends_session(report)
    smf.send(report.reply([elements.cause(77)], seid=seid))
    return smf, seid


async def test_open5gs_has_the_ue_told_to_start_again(rig, calls):
    await refuse_the_report(rig, [OTHER, C])
    await until(lambda: not rig.gateway.node.state.lost)
    transfer = "/namf-comm/v1/ue-contexts/imsi-001010000000001/n1-n2-messages"
    asked = [(SMF, "/nsmf-pdusession/v1/sm-contexts/1/modify"), (OTHER, transfer), (C, transfer)]
    assert [call[:2] for call in calls] == asked
    assert parts_of(calls[-1][2]) == RELEASE_COMMAND


async def test_without_an_amf_the_session_is_left_to_its_ue_and_shown(rig, calls):
    smf, seid = await refuse_the_report(rig, [])
    await until(lambda: rig.view().unreleased)
    smf.send(capture.DELETE, seid=seid)
    assert elements.is_accepted(await smf.next())
    await until(lambda: not rig.view().unreleased)
    assert not calls


def test_a_4g_or_a_roaming_session_is_not_released_that_way():
    plain = decode(capture.ANOTHER_ESTABLISH)
    assert handle_of(plain, capture.ANOTHER_ESTABLISH) == 0x21_00010100000030F3
    older = encode(replace(plain, elements=[each for each in plain.elements if each[0] != IE.S_NSSAI]))
    roaming = capture.ANOTHER_ESTABLISH.replace(b"\x00\xa0\x00\x01\x0b", b"\x00\xa0\x00\x01\x15")
    assert [handle_of(decode(each), each) for each in (older, roaming)] == [0, 0]
