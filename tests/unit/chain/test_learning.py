import json
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.command_line import refusal, trimtab
from trimtab_models.chain import Policy
from trimtab_models.chain.policy import HEADER
from trimtab_models.learning.dqn import DQN, DQNSettings, initial_perceptron, perceptron
from trimtab_models.model_file import Model
from trimtab_simulator.chain import paper
from trimtab_simulator.chain.environment import ChainEnv
from trimtab_simulator.chain.networks import backbone, equip
from trimtab_simulator.chain.scenario import Scenario, Workload, placer, play
from trimtab_simulator.chain.training import learn, untrained


def scenario(random, *, requests, filling=100, load=0.9):
    network = equip(backbone(15, np.random.default_rng(1)), np.random.default_rng(1))
    return replace(Scenario.draw(network, requests, random, Workload(filling=filling)), load=load * filling)


def test_dqn_learns_a_delayed_reward_and_ignores_a_masked_action():
    sizes, states = (3, 16, 2), np.eye(3, dtype=np.float32)
    start = initial_perceptron(sizes, np.random.default_rng(0))
    settings = DQNSettings(learning_rate=0.01, batch=32, target_every=20)
    learner = DQN(lambda parameters, seen: perceptron(parameters, sizes, seen), start, settings)
    both, first, none = np.array([[True, True], [True, False], [False, False]])
    for _ in range(8):
        learner.remember(states[0], 0, 0, states[1], both)
        learner.remember(states[0], 1, 0, states[2], first)
        for state, action, reward in [(1, 0, 0), (1, 1, 1), (2, 0, 0.5), (2, 1, 3)]:
            learner.remember(states[state], action, reward, states[0], none)
    for _ in range(300):
        learner.learn()
    assert learner.values(states[0]) == pytest.approx([1, 0.5], abs=0.1)
    assert {learner.choose(np.array([0, 9]), first, exploration=0.5) for _ in range(20)} == {0}


def test_the_environment_keeps_to_gymnasium():
    check_env(ChainEnv(partial(scenario, requests=5)), skip_render_check=True)


def test_an_episode_blames_no_more_rejections_than_it_had():
    env = ChainEnv(partial(scenario, requests=200, load=1.5))
    (seen, _), over, blamed, placed, steps = env.reset(seed=0), False, 0, 0, 0
    while not over:
        seen, _, _, over, info = env.step(seen["feasible"].argmax())
        blamed += sum(each.sum() for each in info["blamed"].values())
        placed, steps = placed + info["placed"], steps + 1
    assert steps >= 4 * placed
    assert 10 < blamed <= 450 - placed


def test_training_from_no_prices_learns_to_keep_room():
    start = untrained()
    start[:9] = -0.3
    trained = learn(start, partial(scenario, requests=2500), chains=2500, seed=0, pace=6)
    test = scenario(np.random.default_rng(7), requests=1200)
    before, after = (play(test, placer(Policy.learned(each))).rejected for each in (start, trained))
    assert after < 0.9 * before


def test_the_shipped_model_rejects_far_fewer_chains_than_shortest_for_little_delay():
    test = scenario(np.random.default_rng(7), requests=1200, filling=300, load=0.85)
    own, shortest = (play(test, placer(Policy.named(name))) for name in ("dqn", "shortest"))
    assert own.rejected < 0.6 * shortest.rejected
    assert own.mean_delay_ms < 1.15 * shortest.mean_delay_ms
    assert own.late == shortest.late == 0


def test_a_model_is_trained_and_then_compared(tmp_path):
    ring = tmp_path / "ring.graphml"
    nx.write_graphml(nx.cycle_graph(6), ring)
    assert trimtab("train", "chain", "--topology", ring, "--chains", 20, "--out", tmp_path).status == 0
    model = tmp_path / "chain-dqn.safetensors"
    assert Model.load(model, HEADER).notes["chains"] == 20
    page = tmp_path / "page.html"
    ended = trimtab(
        "place", ring, "--requests", 50, "--load", 500, "--model", model, "--json", "--report", page
    )
    controllers = json.loads(ended.out)["controllers"]
    assert list(controllers) == ["trimtab", "priced", "shortest", "dqn"]
    assert all(each["mean_delay_ms"] > 0 < each["decision_ms"] for each in controllers.values())
    assert controllers["shortest"]["rejected"] > 0
    assert "ring.graphml" in page.read_text()
    quick = trimtab("place", ring, "--requests", 50, "--load", 500, "--no-dqn", "--json")
    assert json.loads(quick.out)["controllers"]["priced"]["rejected"] == controllers["priced"]["rejected"]
    assert "dqn" not in quick.out
    assert "--load" in refusal("place", ring, "--load", "nan")
    assert "not a trimtab model" in refusal("place", ring, "--model", ring)


def test_the_papers_experiment_learns_and_is_drawn(monkeypatch, tmp_path):
    monkeypatch.setattr(paper, "SETTINGS", [paper.Setting(12, 0.3, 128)])
    ended = trimtab("reproduce", "sfc-fedbcd", "--episodes", 40, "--json", "--report", tmp_path / "page.html")
    (setting,) = json.loads(ended.out)["settings"]
    delays_ms = {name: each["delay_ms"] for name, each in setting["controllers"].items()}
    assert 0 < delays_ms["trimtab"] <= min(delays_ms["dqn"], delays_ms["fedbcd"])
    assert "Figure 11" in (tmp_path / "page.html").read_text()
