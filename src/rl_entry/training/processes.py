"""Set up a process that trains or samples: its threads, its seeds and its silence."""

import random

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rl_entry.rllib.logs import quieten_ray


def prepare_process(log_level: str | None, threads: int = 1) -> None:
    # A small network's arithmetic is slower on several threads than on one.
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    quieten_ray(log_level)


def seed_process(*entropy: int) -> None:
    """The global generators: RLlib draws from them, and so do many environments."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
