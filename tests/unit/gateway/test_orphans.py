"""Sessions that a pod has and the SMF has not."""

import asyncio
from dataclasses import replace

import pytest

from tests.unit.gateway.rig import FIRST, IMPATIENT, SECOND, SMF, STABLE, A, B, establish, until
from tests.unit.pfcp import capture
from trimtab.gateway.journal import Journal
from trimtab.pfcp import elements
from trimtab.pfcp.elements import Cause

BRIEF = replace(IMPATIENT, memory_s=0.5)


async def lose_a_response(rig, sessions):
    """The leader dies before the pod's response, and stays away until the SMF has given up."""
    rig.gateway._relay.on_response = lambda *_: None
    opening = asyncio.create_task(rig.open(1))
    await until(lambda: sum(rig.held()) > sessions)
    rig.stop_gateway()
    assert await opening == [None]


@pytest.mark.parametrize("upf", [{"smf": STABLE}, {}], ids=["calls", "listens"])
async def test_a_session_whose_response_died_with_the_leader_holds_up_no_drain(rig, upf):
    await rig.with_standins(A, B, own=FIRST, upf=upf)
    last = (await rig.open(4))[-1]
    await lose_a_response(rig, 4)
    rig.start_gateway(own=SECOND, timing=BRIEF)
    await until(lambda: rig.counted() == [3, 1])
    assert await rig.cut() == 0
    await rig.smf.delete(last, "completed")
    await until(lambda: rig.held() == [3, 0])
    await rig.associated()
    assert (None in await rig.open(1), await rig.cut(), rig.held()) == (False, 0, [3, 1])


async def test_nor_does_one_whose_response_the_network_lost(rig):
    await rig.with_standins(A, timing=BRIEF)
    rig.gateway._relay.on_response = lambda *_: None
    opening = asyncio.create_task(rig.open(1))
    await until(lambda: rig.held() == [1])
    opening.cancel()
    await until(lambda: rig.held() == rig.counted() == [0])


async def test_a_session_that_the_smf_has_is_kept_though_the_standby_missed_its_record(rig):
    await rig.with_standins(A)
    copy, records = Journal(), [rig.gateway.node.journal.snapshot()]
    rig.gateway.node.journal.followers.add(records.append)
    await rig.open(1)
    copy.replay(b"".join(records[:-1]))
    assert (len(copy.placed[1]), len(copy.held[1])) == (1, 0)
    rig.restart_gateway(journal=copy, timing=BRIEF)
    await until(lambda: not copy.placed[1])
    assert (await rig.cut(), rig.counted(), rig.held()) == (0, [1], [1])


async def test_a_deletion_that_the_smf_gave_up_while_the_gateway_was_away_is_carried_out(rig):
    await rig.with_standins(A, B)
    sessions = await rig.open(5)
    rig.stop_gateway()
    rig.smf.peers[STABLE].sessions -= {sessions[0], sessions[4]}
    await asyncio.sleep(2)
    rig.start_gateway(timing=replace(BRIEF, peer_retransmit_s=0.5))
    await until(lambda: rig.held() == rig.counted() == [2, 1])
    await until(lambda: not rig.gateway.node.state.doubted_before_s)
    assert await rig.cut() == 0


@pytest.mark.parametrize(
    ("cause", "named", "kept"),
    [
        (Cause.SESSION_NOT_FOUND, None, False),
        (77, 1, False),
        (77, 0, True),
        (Cause.NOT_SUPPORTED, None, True),
    ],
    ids=["unknown", "a newer session", "the same session", "no word of it"],
)
async def test_only_the_smfs_word_makes_an_orphan(rig, cause, named, kept):
    smf, upf = await rig.with_scripts(A, timing=BRIEF)
    seid, state = await establish(smf, upf), rig.gateway.node.state
    state.doubted_before_s = rig.gateway.node.journal.session(seid).opened_s + 1
    question = await smf.next()
    assert not elements.ends_session(question)
    smf.send(question.reply([elements.cause(cause)], seid=0 if named is None else seid + named))
    await until(lambda: not state.doubted_before_s)
    assert rig.gateway.node.journal.session(seid).ownerless != kept


async def test_a_deletion_that_the_pod_refuses_is_asked_again(rig):
    smf, upf = await rig.with_scripts(A)
    smf.send(capture.DELETE, seid=await establish(smf, upf))
    upf.answer(await upf.next(), capture.DELETED, elements=[elements.cause(Cause.CONGESTION)])
    upf.answer(await upf.next(), capture.DELETED)
    await until(lambda: rig.counted() == [0])


async def test_a_deletion_under_way_is_finished_by_the_next_leader(rig):
    smf, upf = await rig.with_scripts(A)
    smf.send(capture.DELETE, seid=await establish(smf, upf))
    unanswered = await upf.next()
    rig.restart_gateway(timing=BRIEF)
    again = await upf.next()
    assert replace(again, sequence=unanswered.sequence) == unanswered
    upf.answer(again, capture.NOT_FOUND, type=again.type + 1)
    await until(lambda: rig.counted() == [0])
    assert rig.parts[SMF].inbox.empty()
