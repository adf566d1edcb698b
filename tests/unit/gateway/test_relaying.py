"""Open5GS's own messages through the gateway, and what a user may send by mistake."""

import asyncio
import random
from dataclasses import replace

import pytest

from tests.unit.gateway.rig import FORGETFUL, OTHER, SMF, STABLE, TIMING, A, B, Scripted, establish, until
from tests.unit.pfcp import capture
from trimtab.gateway.node import Flaw
from trimtab.pfcp import elements
from trimtab.pfcp.elements import IE, Cause
from trimtab.pfcp.messages import PORT, Message, MessageType, decode, encode

SMF_SEID, UPF_SEID = 0x91B, 0xBF2
GATEWAY = elements.node_id(STABLE)
VENDORS = (0x8001, b"\x28\xafanything")


def rules(message):
    message = decode(message) if isinstance(message, bytes) else message
    return [each for each in message.elements if each[0] not in (IE.NODE_ID, IE.F_SEID)]


async def nothing_else_came(smf, *upfs):
    smf.send(capture.HEARTBEAT)
    assert (await smf.next()).type == MessageType.HEARTBEAT_RESPONSE
    assert all(upf.inbox.empty() for upf in upfs)


async def test_the_smf_sees_one_upf_with_the_pods_features(rig):
    await rig.with_scripts(A, B)
    assert GATEWAY in rig.association.elements
    assert rig.association.find(IE.UP_FUNCTION_FEATURES).hex() == "10211004"


async def test_only_the_names_change_in_a_sessions_life(rig):
    smf, upf = await rig.with_scripts(A)
    original = decode(capture.ESTABLISH)
    smf.send(original, elements=[*original.elements, VENDORS], priority=3)
    request = await upf.next()
    assert request.elements == [GATEWAY, elements.f_seid(SMF_SEID, STABLE), *rules(original), VENDORS]
    assert request.priority == 3

    upf.answer(request, capture.ESTABLISHED)
    response = await smf.next()
    seid = elements.sender_seid_of(response)
    assert (response.seid, response.sequence) == (SMF_SEID, original.sequence)
    assert rules(response) == rules(capture.ESTABLISHED)
    assert {GATEWAY, elements.f_seid(seid, STABLE)} < set(response.elements)
    assert rig.counted() == [1]

    for asked, answered in ((capture.MODIFY, capture.MODIFIED), (capture.DELETE, capture.DELETED)):
        smf.send(asked, seid=seid)
        request = await upf.next()
        assert (request.seid, request.elements) == (UPF_SEID, rules(asked))
        upf.answer(request, answered)
        assert encode(await smf.next()) == answered
    assert (rig.counted(), sum(rig.tally.holdings)) == ([0], 1)


async def test_reports_with_one_number_from_two_pods_stay_apart(rig):
    smf, first, second = await rig.with_scripts(A, B)
    for upf in (first, first, second):
        upf.send(capture.REPORT)
    once, again, other = [await smf.next() for _ in range(3)]
    assert once == again
    assert replace(other, sequence=once.sequence) == once != other
    assert (once.seid, once.elements) == (SMF_SEID, rules(capture.REPORT))
    smf.answer(other, capture.REPORTED)
    response = await second.next()
    assert (response.seid, response.sequence) == (UPF_SEID, decode(capture.REPORT).sequence)
    await nothing_else_came(smf, first)


async def test_a_session_that_its_pod_deletes_is_no_longer_counted(rig):
    smf, upf = await rig.with_scripts(A)
    seid = await establish(smf, upf)
    upf.send(capture.REPORT, elements=[*rules(capture.REPORT), (IE.REPORT_FLAGS, b"\x01")])
    smf.answer(await smf.next(), capture.REPORTED, seid=seid)
    await upf.next()
    assert rig.counted() == [0]


async def test_a_refusal_is_tried_elsewhere_and_then_passed_on_with_a_node_id(rig):
    smf, *upfs = await rig.with_scripts(A, B)
    smf.send(capture.ESTABLISH)
    for upf in upfs:
        upf.answer(await upf.next(), capture.FULL)
    response = await smf.next()
    assert (response.seid, response.elements) == (SMF_SEID, [GATEWAY, *rules(capture.FULL)])
    assert (rig.tally.attempts, rig.tally.rejects, rig.counted()) == (1, 1, [0, 0])


async def test_a_retransmission_makes_no_second_session(rig):
    smf, first, second = await rig.with_scripts(A, B, sessions_per_pod=1)
    smf.send(capture.ESTABLISH)
    request = await first.next()
    smf.send(capture.ESTABLISH)
    assert await first.next() == request
    first.answer(request, capture.ESTABLISHED)
    response = await smf.next()
    smf.send(capture.ESTABLISH)
    assert await smf.next() == response
    await nothing_else_came(smf, first, second)
    assert rig.counted() == [1, 0]


@pytest.mark.parametrize("answered", [False, True])
async def test_nor_does_one_that_comes_after_a_restart(rig, answered):
    smf, first, second = await rig.with_scripts(A, B)
    smf.send(capture.ESTABLISH)
    request = await first.next()
    if answered:
        first.answer(request, capture.ESTABLISHED)
        await smf.next()
    rig.stop_gateway()
    rig.start_gateway()
    rig.enlist(A, accepting=False)
    smf.send(capture.ESTABLISH)
    assert await first.next() == request
    first.answer(request, capture.ESTABLISHED)
    assert elements.is_accepted(await smf.next())
    await nothing_else_came(smf, second)
    assert rig.counted() == [1, 0]


async def test_an_establishment_that_is_answered_too_late_leaves_no_orphan(rig):
    smf, upf = await rig.with_scripts(A, timing=FORGETFUL)
    smf.send(capture.ESTABLISH)
    request = await upf.next()
    await until(lambda: rig.tally.rejects)
    upf.answer(request, capture.ESTABLISHED)
    deletion = await upf.next()
    assert (deletion.type, deletion.seid) == (MessageType.SESSION_DELETION_REQUEST, UPF_SEID)


async def test_a_session_is_undone_if_the_smf_may_have_stopped_waiting(rig):
    smf, upf = await rig.with_scripts(A, timing=replace(TIMING, peer_retransmit_s=0.05))
    smf.send(capture.ESTABLISH)
    request = await upf.next()
    await asyncio.sleep(0.1)
    upf.answer(request, capture.ESTABLISHED)
    assert elements.cause_of(await smf.next()) == Cause.NO_RESOURCES
    upf.answer(deletion := await upf.next(), capture.DELETED)
    assert deletion.seid == UPF_SEID
    await until(lambda: rig.counted() == [0])


async def test_a_deletion_that_the_smf_gives_up_is_finished(rig):
    smf, upf = await rig.with_scripts(A, timing=FORGETFUL)
    smf.send(capture.DELETE, seid=await establish(smf, upf))
    unanswered, again = await upf.next(), await upf.next()
    assert replace(again, sequence=unanswered.sequence) == unanswered
    upf.answer(again, capture.DELETED)
    await until(lambda: rig.counted() == [0])


async def test_a_faulty_request_is_not_tried_on_another_pod(rig):
    smf, first, second = await rig.with_scripts(A, B)
    smf.send(capture.ESTABLISH)
    first.answer(await first.next(), capture.FULL, seid=SMF_SEID)
    assert elements.cause_of(await smf.next()) == Cause.MANDATORY_IE_MISSING
    await nothing_else_came(smf, second)


async def test_the_restoration_of_a_living_session_ends_at_the_gateway(rig):
    smf, upf = await rig.with_scripts(A)
    seid = await establish(smf, upf)
    smf.send(capture.RESTORE, seid=seid)
    response = await smf.next()
    assert (elements.cause_of(response), elements.sender_seid_of(response)) == (Cause.ACCEPTED, seid)
    await nothing_else_came(smf, upf)


async def test_a_pod_whose_seids_are_too_wide_is_set_aside(rig):
    smf, upf = await rig.with_scripts(A)
    smf.send(capture.ESTABLISH)
    wide = [elements.node_id(A), elements.cause(Cause.ACCEPTED), elements.f_seid(1 << 60, A)]
    upf.answer(await upf.next(), capture.ESTABLISHED, elements=wide)
    assert elements.cause_of(await smf.next()) == Cause.NO_RESOURCES
    assert (await upf.next()).seid == 1 << 60
    assert rig.view().pods[A].trouble == "WideSEID"


async def test_a_pod_that_does_not_choose_its_tunnels_is_not_shown_to_the_smf(rig):
    smf, upf = rig.parts[SMF], rig.parts[A] = Scripted(SMF), Scripted(A)
    plain = decode(capture.SETUP_ACCEPTED)
    upf.canned[MessageType.ASSOCIATION_SETUP_REQUEST] = replace(plain, elements=plain.elements[:-1])
    rig.start_gateway()
    rig.enlist(A)
    await rig.associated()
    smf.send(capture.SETUP)
    await until(lambda: rig.tally.flaws[Flaw.NO_PEER])
    assert (rig.view().smf, rig.view().pods[A].trouble) == (None, "NoFTUP")


def request(kind, found=(), seid=None):
    return encode(Message(kind, list(found), seid, 77))


@pytest.mark.parametrize(
    ("datagram", "flaw", "cause"),
    [
        (b"", Flaw.MALFORMED, None),
        (capture.ESTABLISH[:300], Flaw.MALFORMED, None),
        (request(50, rules(capture.ESTABLISH)), Flaw.MALFORMED, None),
        (request(1), Flaw.MALFORMED, None),
        (request(50, [(1, bytes(20_000))], 0), Flaw.OVERSIZED, None),
        (request(99, seid=0), Flaw.UNSUPPORTED, None),
        (capture.REPORTED, Flaw.UNEXPECTED, None),
        (request(3), Flaw.UNSUPPORTED, Cause.NOT_SUPPORTED),
        (request(50, [GATEWAY], 0), Flaw.MALFORMED, Cause.MANDATORY_IE_MISSING),
        (request(50, [GATEWAY, (IE.F_SEID, b"\x02")], 0), Flaw.MALFORMED, Cause.MANDATORY_IE_INCORRECT),
        (request(52, seid=9 << 48), Flaw.UNKNOWN_SESSION, Cause.SESSION_NOT_FOUND),
        (request(54, seid=5), Flaw.UNKNOWN_SESSION, Cause.SESSION_NOT_FOUND),
    ],
    ids=lambda value: value[:8].hex() if isinstance(value, bytes) else None,
)
async def test_a_bad_message_is_counted_and_reaches_no_pod(rig, datagram, flaw, cause):
    smf, upf = await rig.with_scripts(A)
    smf.socket.sendto(datagram, (STABLE, PORT))
    if cause:
        assert elements.cause_of(await smf.next()) == cause
    await nothing_else_came(smf, upf)
    assert rig.tally.flaws[flaw] >= 1


async def test_another_version_is_told_so(rig):
    smf, _ = await rig.with_scripts(A)
    smf.socket.sendto(b"\x41" + capture.MODIFY[1:], (STABLE, PORT))
    assert await smf.next() == Message(11, [], None, decode(capture.MODIFY).sequence)


@pytest.mark.parametrize("allowed", [[SMF], [SMF, OTHER]])
async def test_a_third_address_is_not_heard_while_the_smf_lives(rig, allowed):
    smf, upf = await rig.with_scripts(A, smf_addresses=allowed)
    other = rig.parts[OTHER] = Scripted(OTHER)
    for datagram in capture.DATAGRAMS:
        other.send(datagram)
    await nothing_else_came(smf, upf, other)
    assert (rig.tally.flaws[Flaw.STRANGER], rig.view().smf) == (len(capture.DATAGRAMS), SMF)


@pytest.mark.parametrize(
    ("allowed", "more"),
    [(SMF, []), (OTHER, [(IE.UP_FUNCTION_FEATURES, b"\x10\x00")])],
    ids=["unlisted", "upf"],
)
async def test_neither_an_unlisted_address_nor_a_upf_can_be_the_first_smf(rig, allowed, more):
    await rig.start_upf(A)
    rig.start_gateway(smf_addresses=[allowed])
    rig.enlist(A)
    await rig.associated()
    other = rig.parts[OTHER] = Scripted(OTHER)
    other.send(capture.SETUP, elements=[*decode(capture.SETUP).elements, *more])
    await until(lambda: rig.tally.flaws[Flaw.STRANGER])
    assert rig.view().smf is None


async def test_no_damaged_message_from_either_side_stops_it(rig, sent):
    smf, upf = await rig.with_scripts(A, requests_per_second=100_000)
    rng = random.Random(0)
    for _ in range(3000):
        damaged = bytearray(rng.choice(capture.DATAGRAMS))
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(min(len(damaged), rng.choice((4, 60, 999))))] = rng.randrange(256)
        rng.choice((smf, upf)).socket.sendto(damaged, (STABLE, PORT))
        await asyncio.sleep(0)
    assert rig.tally.flaws[Flaw.MALFORMED] > 500
    # Damage inside an IE is passed on, so scapy is not asked about these.
    rig.gateway.pool.stop()
    smf.send(capture.SETUP, sequence=4242)
    while (await smf.next()).sequence != 4242:
        pass
    sent.clear()
