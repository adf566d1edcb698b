"""PPO's steps a second beside Stable-Baselines3's. docs/scaling-law.md holds the results.

Both learn on the same simulator, with the same networks, batches and epochs, on one core. Time is CPU time.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import stable_baselines3
import torch
from gymnasium.spaces import Discrete
from scipy.stats import sem
from stable_baselines3.common.vec_env import VecEnv

from trimtab_models.learning.actions import Categorical, Gaussian
from trimtab_models.learning.ppo import PPO, PPOSettings
from trimtab_models.network import forward
from trimtab_simulator.report import Column, Table
from trimtab_simulator.upf.environment import UPFVectorEnv
from trimtab_simulator.upf.paper.environment import PaperEnv
from trimtab_simulator.upf.paper.traffic import draw_sites
from trimtab_simulator.upf.paper.training import TABLE_1
from trimtab_simulator.upf.training import PPO_SETTINGS

DEVIATION = 0.2
SCORED_POOLS, SCORED_STEPS, SCORING_SEED = 128, 1000, 99


@dataclass(frozen=True)
class Case:
    make_env: Callable
    envs: int
    settings: PPOSettings
    steps: int
    seeds: int
    target: str


def paper_env(count):
    """A single environment is the site with the median mean rate."""
    sites = draw_sites(max(count, SCORED_POOLS))
    return PaperEnv(sites[np.argsort(sites[:, 0])[[len(sites) // 2]]] if count == 1 else sites[:count])


CASES = {
    "paper": Case(paper_env, 1, TABLE_1, 20_480, 8, "3"),
    "paper, 256 environments": Case(
        paper_env, 256, replace(TABLE_1, batch_size=2048, learning_rate=1e-3), 245_760, 24, "2"
    ),
    "scaling law, 256 environments": Case(
        UPFVectorEnv, 256, replace(PPO_SETTINGS, actor_inputs=None), 163_840, 3, "none"
    ),
}


class Batched(VecEnv):
    """Gives Stable-Baselines3 the whole batch in one call, as trimtab's learner gets it."""

    def __init__(self, env, seed):
        self.env, self.first_seed = env, seed
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.no_news = [{} for _ in range(env.num_envs)]

    def reset(self):
        return self.env.reset(seed=self.first_seed)[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        seen, rewards, _, truncated, info = self.env.step(self.actions)
        infos = self.no_news.copy()
        for index in np.flatnonzero(truncated):
            infos[index] = {"terminal_observation": info["final_obs"][index], "TimeLimit.truncated": True}
        return seen, rewards, truncated, infos

    def get_attr(self, attr_name, indices=None):
        return [getattr(self.env, attr_name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def own_learner(env, settings, seed):
    """Returns a function that learns for some steps, and one that gives the greedy actions."""
    space = env.single_action_space
    discrete = isinstance(space, Discrete)
    ppo = PPO(
        env, Categorical(int(space.n)) if discrete else Gaussian(*space.shape, DEVIATION), settings, seed=seed
    )

    def learn(steps):
        until = ppo.steps + steps
        while ppo.steps < until:
            ppo.iterate()

    def act(seen):
        outputs = forward(*ppo.actor_tensors().values(), seen)
        return outputs.argmax(1) if discrete else outputs

    return learn, act


def peer_learner(env, settings, seed):
    network = {"net_arch": list(settings.hidden), "activation_fn": torch.nn.ReLU}
    ppo = stable_baselines3.PPO(
        "MlpPolicy",
        Batched(env, seed),
        learning_rate=settings.learning_rate,
        n_steps=settings.rollout_steps,
        batch_size=settings.batch_size,
        n_epochs=settings.epochs,
        gamma=settings.discount,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip,
        ent_coef=settings.entropy_weight,
        policy_kwargs=network | {"log_std_init": np.log(DEVIATION)},
        seed=seed,
        device="cpu",
    )
    return (
        lambda steps: ppo.learn(steps, reset_num_timesteps=False),
        lambda seen: ppo.predict(seen, deterministic=True)[0],
    )


def measure(case, learner, seed):
    """Steps a second after a first round, which loads the kernels; and the greedy policy's reward a step."""
    learn, act = learner(case.make_env(case.envs), case.settings, seed)
    learn(1)
    started_s = time.process_time()
    learn(case.steps)
    speed = case.steps / (time.process_time() - started_s)
    env, earned = case.make_env(SCORED_POOLS), 0.0
    seen = env.reset(seed=SCORING_SEED)[0]
    for _ in range(SCORED_STEPS):
        seen, rewards, *_ = env.step(act(seen))
        earned += rewards.mean() / SCORED_STEPS
    return speed, earned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, help="in place of each case's own number")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for name in options.cases:
        case = CASES[name]
        seeds = range(options.seeds or case.seeds)
        # [seeds, trimtab and the peer, speed and reward]
        runs = np.array([[measure(case, one, seed) for one in (own_learner, peer_learner)] for seed in seeds])
        speed, peer_speed = runs[..., 0].mean(axis=0)
        rewards = (f"{earned.mean():.3f} ± {sem(earned):.3f}" for earned in runs[..., 1].T)
        rows.append(
            (name, case.steps, len(seeds), speed, peer_speed, speed / peer_speed, case.target, *rewards)
        )
    counts = (Column(title, ",.0f") for title in ("Steps", "Seeds", "Steps/s", "SB3 steps/s"))
    columns = [Column("Case"), *counts, Column("Ratio", ".1f"), Column("Target")]
    columns += [Column("Reward", "s"), Column("SB3 reward", "s")]
    print(Table(columns, rows).markdown())


if __name__ == "__main__":
    main()
