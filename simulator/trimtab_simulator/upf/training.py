"""Trains the two learned scaling policies on generated traffic."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from trimtab_models.learning.actions import Gaussian
from trimtab_models.learning.ppo import PPO, PPOSettings
from trimtab_models.learning.qlearning import QLearner, QSettings
from trimtab_models.model_file import Model
from trimtab_models.upf.features import FEATURES
from trimtab_models.upf.law import POLICY_INTERVAL_S
from trimtab_models.upf.policy import Q_MARGINS, Q_STATES, header, q_state
from trimtab_models.upf.state import MARGINS
from trimtab_simulator.upf.environment import UPFVectorEnv
from trimtab_simulator.upf.episodes import STEP_S, Episode, generated_episode

Say = Callable[[str], None]

PPO_STEPS, Q_STEPS = 40_000_000, 4_000_000
PPO_SETTINGS = PPOSettings(
    hidden=(48, 48),
    rollout_steps=16,
    batch_size=2048,
    epochs=2,
    learning_rate=1e-3,
    discount=0.88,
    gae_lambda=0.6,
    actor_inputs=len(FEATURES),
)
# Margins that change at every step mostly cancel, and the highest of them sets the pool's size.
HOLD_STEPS = round(POLICY_INTERVAL_S / STEP_S)
_POOLS = 1024
_FIRST_DEVIATION, _LAST_DEVIATION = 0.35, 0.15
_Q_SETTINGS = QSettings(discount=0.3, step_decay=1.0)
_Q_GROUPS = 64
# An action's losses come a boot after its saving, so it is tried for a whole window.
_Q_HOLD_STEPS = 20
_Q_LEAST_VISITS = 200
_THREADS = 2


def train_ppo(*, seed: int = 0, steps: int = PPO_STEPS, say: Say = lambda _: None) -> Model:
    torch.set_num_threads(1)
    actions = Gaussian(len(MARGINS), _FIRST_DEVIATION)
    learner = PPO(
        UPFVectorEnv(_POOLS, hindsight=True, threads=_THREADS, hold_steps=HOLD_STEPS),
        actions,
        PPO_SETTINGS,
        seed=seed,
    )
    for done in _rounds("PPO", steps, _POOLS * PPO_SETTINGS.rollout_steps * HOLD_STEPS, say):
        actions.deviation = _FIRST_DEVIATION * (_LAST_DEVIATION / _FIRST_DEVIATION) ** done
        learner.learning_rate = PPO_SETTINGS.learning_rate * (1 - done)
        learner.iterate()
    return Model(header("ppo"), learner.actor_tensors(), {"seed": seed, "steps": steps})


def train_qlearning(
    *,
    seed: int = 0,
    steps: int = Q_STEPS,
    say: Say = lambda _: None,
    episode: Callable[[np.random.Generator], Episode] = generated_episode,
    threads: int = _THREADS,
) -> Model:
    """Pools explore in groups that share their traffic. Each is paid what it made above its group's mean."""
    group = len(Q_MARGINS)
    shared: dict[int, Episode] = {}

    def draw(random: np.random.Generator, index: int) -> Episode:
        if index % group == 0:
            shared[index // group] = episode(random)
        return shared[index // group]

    env = UPFVectorEnv(_Q_GROUPS * group, draw, threads=threads, hold_steps=_Q_HOLD_STEPS)
    learner = QLearner(Q_STATES, group, _Q_SETTINGS, seed=seed)
    states = np.array([q_state(seen) for seen in env.reset(seed=seed)[0]])
    for _ in _rounds("Q-learning", steps, _Q_HOLD_STEPS * env.num_envs, say):
        actions = learner.act(states, exploration=1.0)
        observations, rewards, *_ = env.step(Q_MARGINS[actions])
        by_group = rewards.reshape(_Q_GROUPS, group)
        following = np.array([q_state(seen) for seen in observations])
        learner.learn(states, actions, (by_group - by_group.mean(1, keepdims=True)).ravel(), following)
        states = following
    table = learner.table(_Q_LEAST_VISITS)
    return Model(header("qlearning"), {"table": table}, {"seed": seed, "steps": steps})


def _rounds(name: str, steps: int, round_steps: int, say: Say) -> Iterator[float]:
    """The share that is done before each round. Each tenth is announced."""
    for played in range(0, steps, round_steps):
        if 10 * played // steps != 10 * (played - round_steps) // steps:
            say(f"Training {name}: {played / steps:.0%} of {steps:,} steps")
        yield played / steps


TRAINERS = {"ppo": (train_ppo, PPO_STEPS), "qlearning": (train_qlearning, Q_STEPS)}
