"""Restarts and losses: of the gateway, of a pod and of the SMF."""

import asyncio
from dataclasses import replace
from struct import pack

import pytest

from tests.unit.gateway.rig import (
    FIRST,
    FORGETFUL,
    IMPATIENT,
    OTHER,
    SECOND,
    SIDE,
    SMF,
    STABLE,
    A,
    B,
    next_second,
    until,
)
from trimtab.gateway import journal as journals
from trimtab.gateway.journal import Journal
from trimtab.gateway.replica import inherit
from trimtab.gateway.replication import Follower, share
from trimtab.gateway.settings import Member
from trimtab.gateway.state import State, Tenant
from trimtab.pfcp.elements import IE, node_id
from trimtab.standins.upf import UPF


def ignore_node_ids(monkeypatch):
    """The stand-in then sends only to where a message came from."""
    answer = UPF._answer

    def by_source(upf, request, source):
        found = [node_id(source[0]) if each[0] == IE.NODE_ID else each for each in request.elements]
        return answer(upf, replace(request, elements=found), source)

    monkeypatch.setattr(UPF, "_answer", by_source)


def stamps(rig):
    state = rig.gateway.node.state
    return state.started_for_smf_s, state.started_for_pods_s


async def test_a_restart_keeps_sessions_counts_and_stamps(rig):
    await rig.with_standins(A, B)
    sessions, before = await rig.open(5), stamps(rig)
    rig.enlist(A, accepting=False)
    rig.stop_gateway()
    await next_second()
    rig.start_gateway()
    assert rig.counted() == [3, 2]
    assert (await rig.cut(), rig.held(), stamps(rig)) == (0, [3, 2], before)
    await rig.smf.delete(sessions[0], "completed")
    assert rig.held() == rig.counted() == [2, 2]


@pytest.mark.parametrize("upf", [{"smf": STABLE}, {}], ids=["calls", "listens"])
async def test_a_standby_takes_over_with_the_counts_and_gets_the_reports(rig, upf):
    await rig.with_standins(A, B, own=FIRST, upf=upf)
    await rig.open(2)
    follower = Follower(SECOND)
    async with share(rig.gateway.node.journal, FIRST, lambda address: address == SECOND):
        following = asyncio.create_task(follower.follow(lambda: FIRST))
        await until(lambda: follower.connected)
        await rig.open(3)
        rig.stop_gateway()
    await until(lambda: not follower.connected)
    following.cancel()

    rig.start_gateway(own=SECOND, journal=follower.journal)
    assert (rig.counted(), await rig.cut()) == ([3, 2], 0)
    assert [await rig.parts[ip].report() for ip in (A, B)] == rig.held() == [3, 2]
    peers = {session.smf for ip in (A, B) for session in rig.parts[ip]._sessions.values()}
    assert {host for peer in peers for host, _ in peer.addresses} <= {STABLE, SIDE}


async def test_a_pod_that_cannot_be_made_to_call_is_called_from_the_replica(rig, monkeypatch):
    ignore_node_ids(monkeypatch)
    await rig.with_standins(A, own=FIRST, timing=IMPATIENT)
    await rig.open(2)
    rig.restart_gateway(own=SECOND)
    await rig.associated()
    await rig.open(1)
    assert (await rig.cut(), rig.held()) == (0, [3])
    await rig.kill(SMF)
    await next_second()
    await rig.start_smf()
    await until(lambda: rig.held() == rig.counted() == [0])


async def test_the_journal_is_not_shown_to_another_address():
    async with share(Journal(), FIRST, lambda address: address == SECOND):
        reader, writer = await asyncio.open_connection(FIRST, 9091, local_addr=(OTHER, 0))
        assert await asyncio.gather(reader.read(), return_exceptions=True) in ([b""], [reader.exception()])
        writer.close()


@pytest.mark.parametrize("pod", ["calls", "listens", "is called from the replica"])
async def test_an_establishment_under_way_at_a_takeover_makes_one_session(rig, pod, monkeypatch):
    if pod == "is called from the replica":
        ignore_node_ids(monkeypatch)
    await rig.with_standins(A, B, own=FIRST, upf={"smf": STABLE} if pod == "calls" else {}, timing=IMPATIENT)
    rig.gateway.smf.send = lambda _: None
    opening = asyncio.create_task(rig.open(1))
    await until(lambda: rig.gateway.node.tally.attempts)
    rig.stop_gateway()
    rig.pool[A] = False
    rig.start_gateway(own=SECOND)
    assert None not in await opening
    await until(lambda: rig.held() == rig.counted() == [1, 0])
    assert await rig.cut() == 0


async def test_without_a_journal_sessions_are_routed_and_counts_are_unknown_until_restored(rig):
    await rig.with_standins(A, B)
    await rig.open(4)
    stored = rig.gateway.node.state.model_copy(deep=True)
    rig.stop_gateway()
    rig.start_gateway(journal=inherit(None, stored, exact=False))
    assert (await rig.cut(), rig.counted()) == (0, [None, None])

    rig.stop_gateway()
    rig.start_gateway(on_pod_restart="Restore", timing=FORGETFUL)
    await until(lambda: None not in rig.counted())
    assert (rig.counted(), rig.held(), await rig.cut()) == ([3, 1], [3, 1], 0)


async def test_the_sessions_of_a_restarted_pod_are_restored_on_it_and_the_others_untouched(rig):
    await rig.with_standins(A, B, on_pod_restart="Restore")
    sessions = await rig.open(5)
    others = [session.upf_seid for session in sessions[3:]]
    await rig.kill(A)
    await next_second()
    await rig.start_upf(A)
    await until(lambda: rig.tally.restored == 3)
    await asyncio.sleep(0.05)
    assert (rig.held(), rig.counted(), await rig.cut()) == ([3, 2], [3, 2], 0)
    assert [session.upf_seid for session in sessions[3:]] == others
    assert rig.parts[B]._attempts == 2


async def test_the_release_of_a_dead_session_spares_a_new_one_with_its_seid(rig):
    await rig.with_standins(A)
    rig.parts[A]._seids = iter([7])
    (dead,), before = await rig.open(1), stamps(rig)
    rig.gateway.pool.lost_sessions = list
    await rig.kill(A)
    await next_second()
    await rig.start_upf(A)
    rig.parts[A]._seids = iter([7])
    await until(lambda: rig.tally.lost == 1)
    await rig.associated()
    await rig.open(1)
    await rig.smf.delete(dead, "completed")
    assert (rig.smf.ended["completed"], rig.held(), stamps(rig)) == (1, [1], before)


@pytest.mark.parametrize("address", [SMF, OTHER], ids=["in place", "elsewhere"])
async def test_a_restart_of_the_smf_leaves_no_orphans(rig, address):
    await rig.with_standins(A, B, smf_addresses=[SMF, OTHER], timing=FORGETFUL)
    await rig.open(5)
    await rig.kill(SMF)
    await next_second()
    await rig.start_smf(address)
    await rig.associated()
    assert rig.held() == rig.counted() == [0, 0]
    await rig.open(2)
    assert (await rig.cut(), rig.held()) == (0, [2, 0])


async def test_a_journal_that_is_cut_anywhere_is_read_up_to_there_or_not_at_all(rig):
    await rig.with_standins(A)
    await rig.open(3)
    rig.stop_gateway()
    whole, counts = rig.path.read_bytes(), []
    for size in range(0, len(whole) + 1):
        journal = Journal()
        journal.replay(whole[:size])
        counts.append(sum(map(len, journal.held.values())) if journal.whole else -1)
    assert (counts == sorted(counts), counts[0], counts[-1]) == (True, -1, 3)


@pytest.mark.parametrize("spoil", [lambda data: b"\xff" * 99, lambda data: data[:8] + b"\x03" + data[9:]])
def test_a_journal_in_another_format_is_not_believed(tmp_path, spoil):
    (tmp_path / "journal").write_bytes(spoil(Journal().snapshot()))
    assert Journal.read(tmp_path / "journal") is None


def test_a_journal_in_the_first_format_is_read(tmp_path):
    seid, tenant = 1 << 48 | 5, Tenant(member=Member(uid="a", name="a", ip=A), slot=1)
    state = State(tenants={"a": tenant}).model_dump_json().encode()
    records = [
        (1, 1, 0, 0, 0),
        (2, len(state), 0, 0, 0),
        (5, seid, 7, 9, 99),
        (3, 1, 8, 10, 0),
        (7, 0, 0, 0, 0),
    ]
    begin, head, *rest = (pack("!BQQII", *each) for each in records)
    (tmp_path / "journal").write_bytes(b"".join([begin, head, state, *rest]))
    journal = Journal.read(tmp_path / "journal")
    assert (journal.session(seid), journal.placed) == ((seid, 7, 9, 99, 0), {1: {8: 10}})


async def test_the_journal_does_not_grow_for_ever(rig, monkeypatch):
    await rig.with_standins(A)
    for session in (await rig.open(30))[1:]:
        await rig.smf.delete(session, "completed")
    grown = rig.path.stat().st_size
    monkeypatch.setattr(journals, "COMPACT_ABOVE_BYTES", 100)
    await until(lambda: rig.path.stat().st_size < grown / 3)
    rig.stop_gateway()
    rig.start_gateway()
    assert rig.counted() == [1]
