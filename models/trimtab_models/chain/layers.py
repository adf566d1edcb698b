"""The layered graph: a copy of the candidate nodes for each function, joined by the routes between them.

One backward pass gives the cheapest way to finish the chain from any node. It knows that neighbouring
functions on one node share its room. That the chain comes back to a node or a link it does not know, so
`options` checks each step against what the steps before it took.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trimtab_models.chain.network import ROUNDING, Chain, Placement, Room
from trimtab_models.chain.routes import Floats, Indices
from trimtab_models.chain.terms import LINK_TERMS, TERMS, Terms

FEATURES = (*TERMS, "progress", "slack", "busy")
_ON_LINKS = 1 + len(LINK_TERMS)
_MOST_SLACK = 4


@dataclass(frozen=True, eq=False)
class Partial:
    """A chain whose first functions have their nodes."""

    stops: tuple[int, ...]  # candidates, from the ingress on
    free: Floats  # [candidates, 2]
    crossings: Floats  # [links + 1]: how many more times the chain may cross each
    delay: float  # in mean delays, like every delay here

    @property
    def placed(self) -> int:
        return len(self.stops) - 1


@dataclass(frozen=True, eq=False)
class Options:
    """The candidates for the next function."""

    features: Floats  # [candidates, FEATURES]: the terms are for the whole rest of the chain
    feasible: NDArray[np.bool_]  # [candidates]


class Layers:
    def __init__(self, room: Room, chain: Chain, prices: Floats, width: int) -> None:
        """Keeps the `width` most promising nodes as candidates. `prices` has one for each term."""
        self.chain, self._prices, self._routes = chain, prices, room.network.routes
        self._terms = Terms(room) if prices[1:].any() else None
        self._bound = min(chain.max_delay_ms / self._routes.mean_delay_ms * ROUNDING, np.finfo(float).max)
        self._before = np.vstack([np.zeros(2), chain.demand.cumsum(0)])  # [functions + 1, 2]
        free = np.maximum(room.free, 0)
        self.nodes, self._allowed, self.least_left_out = self._candidates(free, width)
        count = len(self.nodes)
        self._every = np.arange(count)
        crossings = np.full(len(room.free_bps) + 1, np.inf)
        if chain.bandwidth_bps:
            crossings[:-1] = np.floor(np.maximum(room.free_bps, 0) * ROUNDING / chain.bandwidth_bps)
        self.start = Partial((count,), free[self.nodes], crossings, 0.0)

        # The ingress and the egress come after the candidates.
        starts, finishes = np.append(self.nodes, chain.ingress), np.append(self.nodes, chain.egress)
        self._links = self._routes.links(starts[:, None], finishes)  # [hops, from, to]
        self._hops = self._hop_terms()  # [from, to, terms]
        # From each candidate on, once `index` functions are placed and the next is on another node.
        self._leaving = np.zeros((len(chain.demand) + 1, count, len(TERMS)))
        self._least_leaving = np.zeros(self._leaving.shape[:2])
        if count:
            self._pass_backward()

    def options(self, partial: Partial) -> Options:
        here = partial.stops[-1]
        terms, least = self._arriving(partial.placed, partial.free)
        hops = self._hops[here, :-1]
        slack = self._bound - (partial.delay + hops[:, 0] + least)
        feasible = (slack >= 0) & (partial.crossings.take(self._links[:, here, :-1]).min(0) >= 1)
        features = np.empty((len(self.nodes), len(FEATURES)))
        features[:, : len(TERMS)] = hops + terms
        features[:, -3] = partial.placed / len(self.chain.demand)
        features[:, -2] = np.minimum(slack, _MOST_SLACK)
        features[:, -1] = self._terms.busy if self._terms else 0
        features[~feasible] = 0
        return Options(features, feasible)

    def step(self, partial: Partial, candidate: int) -> Partial:
        here = partial.stops[-1]
        free, crossings = partial.free.copy(), partial.crossings.copy()
        free[candidate] = np.maximum(free[candidate] - self.chain.demand[partial.placed], 0)
        crossings[self._links[:, here, candidate]] -= 1
        delay = partial.delay + float(self._hops[here, candidate, 0])
        return Partial((*partial.stops, candidate), free, crossings, delay)

    def finish(self, partial: Partial) -> Placement | None:
        """None if the way out needs a link that the chain has itself filled."""
        if partial.crossings[self._links[:, partial.stops[-1], -1]].min() < 1:
            return None
        return Placement.of(self._routes, self.chain, self.nodes[list(partial.stops[1:])].tolist())

    def _candidates(self, free: Floats, width: int) -> tuple[Indices, NDArray[np.bool_], float]:
        """With which functions each may take, and a floor under the delay through any node left out."""
        chain, routes = self.chain, self._routes
        via = (routes.delay_ms[chain.ingress] + routes.delay_ms[chain.egress]) / routes.mean_delay_ms
        cores, memory = free.T * ROUNDING
        allowed = (chain.demand[:, :1] <= cores) & (chain.demand[:, 1:] <= memory) & (via <= self._bound)
        if chain.allowed is not None:
            allowed &= chain.allowed
        nodes = np.flatnonzero(allowed.any(0) & allowed.any(1).all())
        if len(nodes) <= width:
            return nodes, allowed[:, nodes], np.inf
        costs = np.where(allowed[:, nodes], via[nodes], np.inf)
        if self._terms:
            costs += self._terms.of_nodes(nodes, free[nodes], chain.demand) @ self._prices[_ON_LINKS:]
        # Each function gets its own best nodes in, however few will have it.
        ranks = np.where(allowed[:, nodes], costs.argsort(kind="stable").argsort(), len(nodes))
        nodes = nodes[ranks.min(0).argsort(kind="stable")]
        return nodes[:width], allowed[:, nodes[:width]], float(via[nodes[width:]].min())

    def _hop_terms(self) -> Floats:
        if self._terms:
            links = self._terms.of_links(self.chain.bandwidth_bps)
        else:
            links = np.append(self._routes.link_delay_ms / self._routes.mean_delay_ms, 0)[:, None]
        links[self.start.crossings < 1, 0] = np.inf
        hops = np.zeros((*self._links.shape[1:], len(TERMS)))
        hops[..., : links.shape[1]] = links.take(self._links, 0).sum(0)
        return hops

    def _pass_backward(self) -> None:
        between = self._hops[:-1, :-1].copy()
        between[self._every, self._every, 0] = np.inf
        costs = between @ self._prices
        self._leaving[-1] = self._hops[:-1, -1]
        self._least_leaving[-1] = self._hops[:-1, -1, 0]
        for index in range(len(self.chain.demand) - 1, 0, -1):
            terms, least = self._arriving(index, self.start.free)
            best = (costs + terms @ self._prices).argmin(1)
            self._leaving[index] = between[self._every, best] + terms[best]
            self._least_leaving[index] = (between[..., 0] + least).min(1)

    def _arriving(self, index: int, free: Floats) -> tuple[Floats, Floats]:
        """With function `index` on each candidate: the terms of the cheapest way on, and the least delay."""
        runs = self._before[index + 1 :] - self._before[index]  # this function with the next 0, 1, ...
        fitting = runs[:, None] <= free * ROUNDING
        fits = np.logical_and.accumulate(fitting[..., 0] & fitting[..., 1] & self._allowed[index:])
        terms = self._leaving[index + 1 :].copy()
        if self._terms:
            terms[..., _ON_LINKS:] += self._terms.of_nodes(self.nodes, free, runs)
        terms[~fits, 0] = np.inf
        least = np.where(fits, self._least_leaving[index + 1 :], np.inf).min(0, initial=np.inf)
        return terms[(terms @ self._prices).argmin(0), self._every], least
