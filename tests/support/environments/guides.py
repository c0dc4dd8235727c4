"""Environments that are built with RLlib's own helpers."""

from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv, make_multi_agent
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

from styles import Loose, LooseTeam
from teams import Turns, Zoo


class AsksForContext(Loose):
    def __init__(self, given: EnvContext):
        assert isinstance(given, EnvContext)
        super().__init__()


class OneSpaceForAll(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.team, self.possible_agents = LooseTeam(), [0, 1]
        self.observation_space = self.team.observation_space(0)
        self.action_space = self.team.action_space(0)

    def reset(self, *, seed=None, options=None):
        return self.team.reset()

    def step(self, actions):
        seen, rewards, ended, _, infos = self.team.step(actions)
        return seen, rewards, {"__all__": ended[0]}, {"__all__": False}, infos


class InTurns(Turns, MultiAgentEnv):
    def __init__(self, config=None):
        Turns.__init__(self)
        MultiAgentEnv.__init__(self)


Copied = make_multi_agent(lambda config: Loose())
register_env("loose_env", lambda config: Loose(config["form"]))


def adapted(config):
    return ParallelPettingZooEnv(Zoo())
