import re

import pytest

from rl_entry.config.preset_writing import as_preset
from support.plans import notices, refusal, resolved

PRESET = """
from rl_coach.agents.some_agent import {agent}
from rl_coach.architectures.layers import Conv2d, Dense, NoisyNetDense
from rl_coach.architectures.head_parameters import DuelingQHeadParameters
from rl_coach.base_parameters import EmbedderScheme, MiddlewareScheme
from rl_coach.core_types import *
from rl_coach.environments.gym_environment import Atari, GymVectorEnvironment
from rl_coach.filters.observation import ObservationCropFilter, ObservationNormalizationFilter
from rl_coach.filters.reward import RewardRescaleFilter
from rl_coach.graph_managers.basic_rl_graph_manager import BasicRLGraphManager
from rl_coach.graph_managers.graph_manager import ScheduleParameters
from rl_coach.memories.memory import MemoryGranularity
from rl_coach.schedules import ExponentialSchedule, LinearSchedule

plan = ScheduleParameters()
plan.improve_steps = TrainingSteps(1000)
plan.evaluation_steps = EnvironmentEpisodes(1)
agent = {agent}()
net = agent.network_wrappers["main"]
embedder, middle = net.input_embedders_parameters["observation"], net.middleware_parameters
world = GymVectorEnvironment(level="CartPole-v1")
{lines}
graph_manager = BasicRLGraphManager(agent, world, schedule_params=plan)
"""
PPO, DQN = "ClippedPPOAgentParameters", "DQNAgentParameters"
JOB = {"RLCOACH_PRESET": '"preset-cartpole-dqn"'}  # also the name of a shipped one
CLIPPING = "agent.algorithm.clipping_decay_schedule = LinearSchedule(0.5, 0, 2000)"
EPSILON = "agent.exploration.epsilon_schedule = LinearSchedule(0.9, 0.1, 500)"
IN_EPISODES = """
plan.improve_steps = EnvironmentEpisodes(40)
plan.steps_between_evaluation_periods = EnvironmentEpisodes(20)
agent.algorithm.num_consecutive_playing_steps = EnvironmentEpisodes(10)
"""


@pytest.fixture
def code(tmp_path):
    def write(lines="", agent=PPO):
        (tmp_path / "preset-cartpole-dqn.py").write_text(PRESET.format(agent=agent, lines=lines))
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("agent", "lines", "expected"),
    [
        (PPO, "", {"model.fcnet_hiddens": [256, 512], "algorithm.lr": 0.00025}),
        (PPO, "", {"env.normalize_observations": False, "stop.env_steps": 1000}),
        (PPO, "net.learning_rate = 0.02", {"algorithm.lr": 0.02, "algorithm.lr_decay": "none"}),
        (
            PPO,
            "embedder.scheme = [Dense(7)]; middle.scheme = MiddlewareScheme.Shallow",
            {"model.fcnet_hiddens": [7, 64]},
        ),
        (
            PPO,
            "embedder.scheme = [Conv2d(4, [1, 3], 1)]; middle.scheme = [Dense(5)]",
            {"model.conv_filters": [[4, [1, 3], 1, "valid"]], "model.fcnet_hiddens": [5]},
        ),
        (
            PPO,
            "agent.pre_network_filter.add_observation_filter("
            "'observation', 'n', ObservationNormalizationFilter(name='n'))",
            {"env.normalize_observations": True},
        ),
        (
            PPO,
            "agent.input_filter.add_reward_filter('r', RewardRescaleFilter(0.5))",
            {"env.reward_scale": 0.5, "env.normalize_rewards": False},
        ),
        (PPO, CLIPPING, {"algorithm.clip_param": 0.1, "algorithm.clip_param_final": 0.05}),
        (
            PPO,
            IN_EPISODES,
            {
                "stop.episodes": 40,
                "stop.env_steps": None,
                "schedule.evaluate_every_episodes": 20,
                "schedule.train_every_episodes": 10,
            },
        ),
        (PPO, "world.additional_simulator_parameters = {'a': '1'}", {"env.config.a": "1"}),
        (PPO, "world.additional_simulator_parameters['a'] = 1", {"env.config.a": 1}),
        (DQN, "", {"algorithm.double_q": False, "algorithm.updates_per_rollout": 1}),
        (DQN, EPSILON, {"algorithm.epsilon_final": 0.1, "algorithm.epsilon_fraction": 0.5}),
        (
            DQN,
            "agent.memory.max_size = (MemoryGranularity.Transitions, 700)",
            {"algorithm.replay_buffer_config.capacity": 700},
        ),
        (
            "DDQNAgentParameters",
            "net.heads_parameters = [DuelingQHeadParameters()]",
            {"algorithm.double_q": True, "algorithm.dueling": True},
        ),
    ],
)
def test_what_a_preset_sets_becomes_settings(code, agent, lines, expected):
    values = resolved(JOB, code=code(lines, agent)).values
    assert {path: values[path] for path in expected} == expected


def test_hyperparameters_win_in_either_unit(code):
    steps = {"improve_steps": 4000, "training_freq_env_steps": 500}
    values = resolved(JOB | steps, code=code(IN_EPISODES + CLIPPING)).values
    assert (values["stop.env_steps"], values["stop.episodes"]) == (4000, None)
    assert values["schedule.train_every_episodes"] is None
    assert values["schedule.evaluate_every_episodes"] == 20


def test_a_schedule_keeps_its_pace_in_a_shorter_job(code):
    job = JOB | {"improve_steps": 250, "rl.heatup_steps": 0}
    algorithm = resolved(job, code=code(EPSILON, DQN)).settings.algorithm
    assert (algorithm.epsilon_final, algorithm.epsilon_fraction) == pytest.approx((0.5, 1))


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (EPSILON, "epsilon_schedule"),
        ("net.optimizer_epsilon = 1e-5", "optimizer_epsilon"),
        ("world.frame_skip = 4", "frame_skip"),
        ("plan.heatup_steps = EnvironmentSteps(10)", "heatup_steps"),
        ("middle.activation_function = 'relu'", "activation_function"),
        (IN_EPISODES + CLIPPING, "clipping_decay_schedule"),
    ],
)
def test_what_cannot_act_draws_a_notice(code, lines, name):
    assert name in notices(resolved(JOB, code=code(lines)))


@pytest.mark.parametrize(
    ("agent", "lines", "causes"),
    [
        ("ActorCriticAgentParameters", "", ["ActorCritic", "use ClippedPPOAgentParameters"]),
        (PPO, "agent.algorithm.discont = 1", ["Did you mean agent_params.algorithm.discount?"]),
        (PPO, "net.learning_rate = -1; middle.batchnorm = True", ["learning_rate=-1", "batchnorm"]),
        (PPO, "middle.scheme = [NoisyNetDense(3)]", ["NoisyNetDense"]),
        (PPO, "world = Atari(level='pong')", ["Atari"]),
        (PPO, "agent.input_filter.add_observation_filter(ObservationCropFilter())", ["Crop"]),
        (PPO, "agent.memory.reshuffle(3)", ["memory.reshuffle"]),
        (DQN, "agent.exploration.epsilon_schedule = ExponentialSchedule()", ["LinearSchedule"]),
        (PPO, "1 / 0", ["ZeroDivisionError", "preset-cartpole-dqn.py:22"]),
    ],
)
def test_what_cannot_be_done_is_refused(code, agent, lines, causes):
    message = refusal(JOB, code=code(lines, agent))
    assert all(cause in message for cause in causes), message
    assert "names no environment" not in message


def test_a_preset_that_cannot_be_read_is_not_blamed_for_its_environment(job):
    job.given(JOB).write("code/preset-cartpole-dqn.py", "graph_manager = None")
    message = job.refused()
    assert "BasicRLGraphManager" in message and "env.id" not in message


def test_yaml_of_the_same_name_wins_and_so_does_a_preset_chosen_on_purpose(code):
    folder = code("1 / 0")
    assert resolved(JOB | {"preset": "cartpole-dqn"}, code=folder).preset == "cartpole-dqn"
    (folder / "preset-cartpole-dqn.yaml").write_text("extends: cartpole-dqn\nseed: 5")
    assert resolved(JOB, code=folder).settings.seed == 5


@pytest.mark.parametrize(("agent", "lines"), [(PPO, IN_EPISODES), (DQN, EPSILON)])
def test_the_printed_preset_resolves_to_the_same_settings(code, agent, lines):
    texts = {"rl.env.config": {"rate": "1e-3", "on": "no", "none": None, "rows": [{"a": 1e-5}]}}
    old = resolved(JOB | texts | {"seed": 3, "discount": 0.5}, code=(folder := code(lines, agent)))
    (folder / "new.yaml").write_text(as_preset(old))
    assert resolved({"preset": "new"}, code=folder).values == old.values


LAUNCHER = """
import tensorflow as tf
from sagemaker_rl.coach_launcher import SageMakerCoachPresetLauncher

class Mine(SageMakerCoachPresetLauncher):
    def default_preset_name(self):
        return "preset-own"

    def _save_tf_model(self):
        tf.Session()

Mine.train_main()
"""


@pytest.mark.slow
def test_a_whole_job_counts_in_episodes_and_its_printed_preset_trains_the_same(new_job):
    shared = {"seed": "1", "rl.evaluation.final_episodes": "2"}
    old = new_job(shared | {"sagemaker_program": "train-coach.py"})
    old.write("code/train-coach.py", LAUNCHER)
    small = "embedder.scheme = middle.scheme = [Dense(8)]"
    old.write("code/preset-own.py", PRESET.format(agent=PPO, lines=IN_EPISODES + small))
    old.write("code/sagemaker_rl/__init__.py", "")
    old.write("code/sagemaker_rl/coach_launcher.py", "raise SystemError('the old copy')")
    printed = old.command("plan", "--yaml", "--root", old.root).wait().output
    log = old.train()
    assert "in place of the copy" in log and "_save_tf_model has no effect" in log
    assert [row["episodes"] for row in old.rows] == [10, 20, 30, 40]
    assert ["evaluation_return_mean" in row for row in old.rows] == [False, True, False, True]

    new = new_job({"preset": "printed"})
    new.write("code/printed.yaml", re.sub(r"(?m)^notice: .*\n", "", printed))
    new.train()
    assert [row | {"seconds": 0} for row in new.rows] == [row | {"seconds": 0} for row in old.rows]
