import numpy as np

from rl_entry.data.batch_builder import BatchBuilder
from rl_entry.envs.env_batch import EnvBatch
from rl_entry.envs.simulation import SOLE_AGENT, Stepping
from rl_entry.envs.single_agent import SingleAgent
from rl_entry.spaces.from_gymnasium import describe
from toys import Counter


class WithClock(SingleAgent):
    def _extras(self, slot, info, phase):
        return {"clock": [slot.index, self.steps]}


def test_a_simulations_extra_column_reaches_the_batch_by_name():
    simulations = [WithClock(Counter(), Stepping(step_limit=2)) for _ in range(2)]
    spaces = describe(*simulations[0].spaces()[SOLE_AGENT])
    envs = EnvBatch(simulations, {SOLE_AGENT: "policy"}, {"policy": spaces})
    builder = BatchBuilder(spaces, slots=2)
    step = envs.reset([0, 1])["policy"]
    for _ in range(3):
        builder.add(step, step.observation, {})
        step = envs.step({"policy": [0] * len(step.slots)})["policy"]
    batch = builder.batch(undecided=0)
    assert batch["clock"][:, 1].tolist() == [[1, 0], [1, 1], [1, 2], [1, 0]]
    assert np.array_equal(batch["is_first"], batch["clock"][..., 1] == 0)
