"""Reliable requests over UDP (TS 29.244, clause 6.4): retransmit ours, and act only once on a peer's."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, cast

from trimtab.pfcp.messages import MAX_SEQUENCE, MalformedError, Message, decode, encode

Address = tuple[str, int]


@dataclass(frozen=True)
class Timers:
    """The defaults are Open5GS's."""

    heartbeat_s: float = 11.0
    retransmit_s: float = 2.5
    transmissions: int = 3

    @property
    def give_up_s(self) -> float:
        return self.retransmit_s * self.transmissions


class Requests:
    """Numbers our requests, repeats them, and matches the responses."""

    def __init__(self, timers: Timers, sequences: Iterator[int]) -> None:
        self._timers = timers
        self._sequences = sequences
        self._awaited: dict[tuple[str, int, int], asyncio.Future[Message]] = {}

    async def ask(self, message: Message, host: str, send: Callable[[bytes], object]) -> Message | None:
        """The host's response, or None if every transmission went unanswered."""
        sequence = next(self._sequences)
        datagram = encode(replace(message, sequence=sequence))
        key = (host, message.type + 1, sequence)
        response: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._awaited[key] = response
        try:
            for _ in range(self._timers.transmissions):
                send(datagram)
                await asyncio.wait([response], timeout=self._timers.retransmit_s)
                if response.done():
                    return response.result()
            return None
        finally:
            del self._awaited[key]

    def settle(self, message: Message, host: str) -> bool:
        """Whether this is the response to one of ours."""
        awaited = self._awaited.get((host, message.type, message.sequence))
        if awaited is not None and not awaited.done():
            awaited.set_result(message)
        return awaited is not None


class Endpoint(asyncio.DatagramProtocol):
    """One PFCP socket. `answer` returns the response to a peer's request, or None to ignore the message.

    `route` is given a request and its peer, and returns where the next datagram of that exchange goes.
    """

    def __init__(
        self,
        answer: Callable[[Message, Address], Message | None],
        timers: Timers,
        route: Callable[[Message, Address], Address] = lambda _, peer: peer,
    ) -> None:
        self._route = route
        self.malformed = 0
        self._answer = answer
        self._timers = timers
        self._requests = Requests(timers, (number % MAX_SEQUENCE + 1 for number in count()))
        # Keyed by the whole request, since a peer that restarts uses its sequence numbers again.
        self._answered: OrderedDict[tuple[Address, bytes], tuple[float, bytes]] = OrderedDict()

    async def bind(self, address: Address) -> None:
        self._loop = asyncio.get_running_loop()
        await self._loop.create_datagram_endpoint(lambda: self, local_addr=address)

    def close(self) -> None:
        self._transport.close()

    async def request(self, message: Message, peer: Address) -> Message | None:
        """The peer's response, or None if every transmission went unanswered."""
        return await self._requests.ask(
            message, peer[0], lambda data: self._transport.sendto(data, self._route(message, peer))
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[Any, ...]) -> None:
        peer = (addr[0], addr[1])
        try:
            message = decode(data)
            if not self._requests.settle(message, peer[0]):
                self._respond(message, data, peer)
        except MalformedError:
            self.malformed += 1

    def _respond(self, request: Message, datagram: bytes, peer: Address) -> None:
        now_s = self._loop.time()
        while self._answered and next(iter(self._answered.values()))[0] < now_s:
            self._answered.popitem(last=False)
        key = (peer, datagram)
        if key not in self._answered:
            response = self._answer(request, peer)
            if response is None:
                return
            self._answered[key] = (now_s + self._timers.give_up_s, encode(response))
        self._transport.sendto(self._answered[key][1], self._route(request, peer))
