"""The sessions on each pod, as a log that a restarted process or a standby can replay.

A change is written before the message that depends on it is sent. Nothing is synced to disk: the file has
only to outlive the process, and the standby covers the loss of the node.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from trimtab.gateway.state import SLOT_SHIFT, State

FORMAT = 2
COMPACT_ABOVE_BYTES = 32 << 20
_OWNERLESS = 0xFFFFFFFF

# The kind, the gateway's SEID, the SMF's SEID, the request's sequence number, the time, and the handle.
_RECORD = Struct("!BQQII12s")
_RECORDS = {1: Struct("!BQQII0s"), FORMAT: _RECORD}
_BEGIN, _STATE, _PLACED, _SETTLED, _OPENED, _CLOSED, _WHOLE, _DISOWNED, _HEARD = range(1, 10)
_AFTER_SEIDS = Struct("!QII12s")


def _packed(
    kind: int, first: int = 0, smf_seid: int = 0, sequence: int = 0, at_s: int = 0, handle: bytes = b""
) -> bytes:
    return _RECORD.pack(kind, first, smf_seid, sequence, at_s, handle)


WHOLE = _packed(_WHOLE)
"""Ends a snapshot, and tells a standby that its leader lives."""

log = logging.getLogger(__name__)


class Session(NamedTuple):
    seid: int
    smf_seid: int
    sequence: int = 0
    opened_s: int = 0
    handle: int = 0
    """What Open5GS's service interfaces know it by."""

    @property
    def ownerless(self) -> bool:
        """The SMF has asked for its deletion, or does not have it."""
        return self.sequence == _OWNERLESS


def _unpacked(seid: int, rest: bytes) -> Session:
    smf_seid, sequence, opened_s, handle = _AFTER_SEIDS.unpack(rest)
    return Session(seid, smf_seid, sequence, opened_s, int.from_bytes(handle))


class Journal:
    def __init__(self, state: State | None = None) -> None:
        self.state = state or State()
        self.whole = False
        """It has replayed a snapshot to its end."""
        # By slot, then SEID. The garbage collector never walks a dict of integers and bytes.
        self.held: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
        self.placed: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """The sequence number of each establishment with no outcome yet, by slot and the SMF's SEID."""
        self.heard_s = 0
        """When the SMF was last heard."""
        self.followers: set[Callable[[bytes], None]] = set()
        self._path: Path | None = None
        self._file: FileIO | None = None
        self._grown_bytes = 0
        self._changed = False
        self._unread = b""
        self._layout = _RECORDS[1]

    @classmethod
    def read(cls, path: Path) -> "Journal | None":
        journal = cls()
        try:
            journal.replay(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            log.warning("the journal is damaged, and is not used: %s", str(error).partition("\n")[0])
            return None
        return journal if journal.whole else None

    def sessions(self, slot: int) -> Iterator[Session]:
        for each in list(self.held.get(slot, {}).items()):
            yield _unpacked(*each)

    def session(self, seid: int) -> Session | None:
        return _unpacked(seid, self.held[seid >> SLOT_SHIFT][seid]) if self.holds(seid) else None

    def holds(self, seid: int) -> bool:
        return seid in self.held.get(seid >> SLOT_SHIFT, ())

    def place(self, slot: int, smf_seid: int, sequence: int) -> None:
        self._record(_PLACED, slot, smf_seid, sequence)

    def settle(self, slot: int, smf_seid: int) -> None:
        """The establishment that was placed there has had its outcome."""
        self._record(_SETTLED, slot, smf_seid)

    def open(self, seid: int, smf_seid: int, sequence: int = 0, handle: int = 0) -> None:
        self._record(_OPENED, seid, smf_seid, sequence, int(time.time()), handle.to_bytes(12))

    def disown(self, seid: int) -> None:
        if self.holds(seid):
            self._record(_DISOWNED, seid)

    def close(self, seid: int) -> Session | None:
        if session := self.session(seid):
            self._record(_CLOSED, seid)
        return session

    def hear(self, now_s: int) -> None:
        self._record(_HEARD, now_s)

    def touch(self) -> None:
        """The state has changed, and is written ahead of the next record."""
        self._changed = True

    def flush(self) -> None:
        if self._changed:
            self._changed = False
            self.state.revision += 1
            self._forget_old_slots()
            self._write(self._state_record())

    def keep_in(self, path: Path) -> None:
        """Starts the file again from a snapshot."""
        self._path, self._grown_bytes = path, 0
        self.release()
        draft = path.with_suffix(".new")
        try:
            draft.write_bytes(self.snapshot())
            draft.replace(path)
            self._file = FileIO(path, "a")
        except OSError as error:
            self._give_up_file(error)

    def compact(self) -> None:
        if self._path and self._grown_bytes > COMPACT_ABOVE_BYTES:
            self.keep_in(self._path)

    def release(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def snapshot(self) -> bytes:
        self.flush()
        parts = [_packed(_BEGIN, FORMAT), self._state_record(), _packed(_HEARD, self.heard_s)]
        # A session is held as the end of its record. Nothing is relayed while this runs.
        for sessions in self.held.values():
            parts += [(_OPENED << 64 | seid).to_bytes(9) + rest for seid, rest in sessions.items()]
        for slot, placed in self.placed.items():
            parts += [_packed(_PLACED, slot, *each) for each in placed.items()]
        return b"".join([*parts, WHOLE])

    def replay(self, data: bytes) -> None:
        """A record that is cut short waits for its rest. Raises ValueError for what is no journal."""
        data, offset = self._unread + data, 0
        while (end := offset + self._layout.size) <= len(data):
            kind, first, *rest = self._layout.unpack_from(data, offset)
            if kind == _BEGIN and first in _RECORDS:
                if self._layout is not _RECORDS[first]:
                    self._layout = _RECORDS[first]
                    continue
            elif kind == _STATE:
                if end + first > len(data):
                    break
                self.state = State.model_validate_json(data[end : end + first])
                self._forget_old_slots()
                end += first
            elif kind == _WHOLE:
                self.whole = True
            else:
                self._apply(kind, first, *rest)
            offset = end
        self._unread = data[offset:]

    def _record(
        self, kind: int, first: int, smf_seid: int = 0, sequence: int = 0, at_s: int = 0, handle: bytes = b""
    ) -> None:
        self.flush()
        self._apply(kind, first, smf_seid, sequence, at_s, handle)
        self._write(_RECORD.pack(kind, first, smf_seid, sequence, at_s, handle))

    def _apply(self, kind: int, first: int, smf_seid: int, sequence: int, at_s: int, handle: bytes) -> None:
        slot = first >> SLOT_SHIFT
        if kind == _PLACED:
            self.placed[first][smf_seid] = sequence
        elif kind == _OPENED:
            self.placed[slot].pop(smf_seid, None)
            self.held[slot][first] = _AFTER_SEIDS.pack(smf_seid, sequence, at_s, handle)
        elif kind == _DISOWNED:
            if rest := self.held[slot].get(first):
                self.held[slot][first] = rest[:8] + _OWNERLESS.to_bytes(4) + rest[12:]
        elif kind == _CLOSED:
            self.held[slot].pop(first, None)
        elif kind == _SETTLED:
            self.placed[first].pop(smf_seid, None)
        elif kind == _HEARD:
            self.heard_s = first
        else:
            raise ValueError(f"it is not in format {FORMAT}")

    def _write(self, data: bytes) -> None:
        self._grown_bytes += len(data)
        try:
            if self._file and self._file.write(data) != len(data):
                raise OSError("the disk is full")
        except OSError as error:
            self._give_up_file(error)
        for follower in self.followers:
            follower(data)

    def _give_up_file(self, error: OSError) -> None:
        """Relaying goes on. A file with a gap would be believed after a restart, so it goes."""
        log.warning("cannot write the journal: %s", error)
        self.release()
        with suppress(OSError):
            if self._path:
                self._path.unlink()

    def _state_record(self) -> bytes:
        text = self.state.model_dump_json().encode()
        return _packed(_STATE, len(text)) + text

    def _forget_old_slots(self) -> None:
        live = {tenant.slot for tenant in self.state.tenants.values()}
        for slot in self.held.keys() - live - self.state.lost.keys():
            del self.held[slot]
        for slot in self.placed.keys() - live:
            del self.placed[slot]
