"""The three policies. Each chooses the margins that `sizing` turns into pods."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab_models.errors import InputError
from trimtab_models.model_file import Header, Model
from trimtab_models.network import forward, parameter_count
from trimtab_models.upf.features import FEATURES
from trimtab_models.upf.state import MARGINS

ALGORITHMS = ("erlang", "ppo", "qlearning")
ERLANG, PPO, QLEARNING = range(len(ALGORITHMS))
VERSION = 2

# Q-learning's state is the bin of each of these features.
_BINS = {
    "packs": (0.5,),
    "covered_burst": (0.5,),
    "overspent_windows": (-0.25, 0.5),
}
_BINNED = np.array([FEATURES.index(name) for name in _BINS])
_BIN_COUNTS = np.array([len(edges) + 1 for edges in _BINS.values()])
_BIN_EDGES = np.array([(*edges, math.inf)[:2] for edges in _BINS.values()])
Q_STATES = int(_BIN_COUNTS.prod())
# Its actions are these margins. The first is the rule, so a state that was never visited gets the rule.
Q_MARGINS = np.array(
    [[0, 0, 0, 0], *([reserve, burst, 0.2, 0.3] for reserve in (0, -0.25) for burst in (0, -0.12))],
    np.float32,
)


class Policy(NamedTuple):
    """A policy in the one form that compiled code takes."""

    kind: int
    parameters: NDArray[np.float32]  # PPO's actor, or the flattened Q-table
    sizes: NDArray[np.int64]

    @property
    def algorithm(self) -> str:
        return ALGORITHMS[self.kind]


RULE = Policy(ERLANG, np.zeros(0, np.float32), np.zeros(0, np.int64))


def q_state(seen: NDArray[np.float32]) -> int:
    state = 0
    for index in range(len(_BINNED)):
        value = seen[_BINNED[index]]
        state = (
            state * _BIN_COUNTS[index] + int(value > _BIN_EDGES[index, 0]) + int(value > _BIN_EDGES[index, 1])
        )
    return int(state)


def choose_margins(policy: Policy, seen: NDArray[np.float32]) -> NDArray[np.float32]:
    """A learned policy's greedy action for these features."""
    if policy.kind == PPO:
        return forward(policy.parameters, policy.sizes, seen)
    start = q_state(seen) * len(Q_MARGINS)
    margins: NDArray[np.float32] = Q_MARGINS[
        np.argmax(policy.parameters[start : start + len(Q_MARGINS)])
    ].copy()
    return margins


def header(algorithm: str) -> Header:
    if algorithm not in ALGORITHMS:
        raise InputError(f"algorithm is {algorithm!r}; use ppo, qlearning or erlang")
    return Header(subject="upf", algorithm=algorithm, version=VERSION, features=FEATURES, actions=MARGINS)


def policy_of(model: Model, *, name: str = "the model") -> Policy:
    """A PPO model has the tensors `actor` and `sizes`; a Q-learning model has `table`."""
    kind, missing = ALGORITHMS.index(model.header.algorithm), np.zeros(0)
    if kind == PPO:
        parameters = model.tensors.get("actor", missing)
        sizes = model.tensors.get("sizes", missing).astype(np.int64).ravel()
        ends_fit = (
            len(sizes) > 1 and sizes.min() > 0 and (sizes[0], sizes[-1]) == (len(FEATURES), len(MARGINS))
        )
        fits = ends_fit and parameters.shape == (parameter_count(sizes.tolist()),)
    else:
        parameters, sizes = model.tensors.get("table", missing), RULE.sizes
        fits = parameters.shape == (Q_STATES, len(Q_MARGINS))
    if not fits or parameters.dtype != np.float32:
        raise InputError(f"{name} has tensors of the wrong shape; train it again with `trimtab train upf`")
    return Policy(kind, parameters.flatten(), sizes)


def load_policy(algorithm: str, path: Path | None = None) -> Policy:
    """The model in this file, or the shipped one. Raises `InputError` if it is missing or does not fit."""
    expected = header(algorithm)
    if algorithm == "erlang":
        return RULE
    path = path or expected.shipped_path
    return policy_of(Model.load(path, expected), name=str(path))
