"""Give each copy of an environment its own state of the generators that a process has only once.

Those are Python's `random`, `numpy.random` and torch's. Copies that drew from one of them in turn
would get other numbers whenever they were shared out among other processes.
"""

import pickle
import random
import sys
from collections.abc import Callable, Collection
from typing import ParamSpec, TypeVar

import numpy as np

from rl_entry.envs.env_batch import seed_global_generators

GENERATORS = ("python", "numpy", "torch")
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def generator_states() -> dict[str, bytes]:
    """By name: something that changes whenever that generator is drawn from or seeded."""
    torch = sys.modules.get("torch")
    return {
        "python": pickle.dumps(random.getstate()),
        "numpy": pickle.dumps(np.random.get_state(legacy=False)),
        "torch": torch.get_rng_state().numpy().tobytes() if torch else b"",
    }


class PrivateGenerators:
    """The states of some global generators, which are put in place for the length of a call."""

    def __init__(self, names: Collection[str], seed: int) -> None:
        """Seed all the global generators, and take over those that are named."""
        self._names = names
        # Exchanging NumPy's bit generator is 300 times faster than copying its state.
        self._numpy = np.random.MT19937(0) if "numpy" in names else None
        if self._numpy:
            np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        self._torch = sys.modules.get("torch") if "torch" in names else None
        seed_global_generators(seed)
        self._put_away()

    def around(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        """The function, drawing from these states. With no names, it is the function itself."""

        def drawing_privately(
            *arguments: _Parameters.args, **keywords: _Parameters.kwargs
        ) -> _Result:
            self._put_in_place()
            try:
                return function(*arguments, **keywords)
            finally:
                self._put_away()

        return drawing_privately if self._names else function

    def _put_in_place(self) -> None:
        if "python" in self._names:
            random.setstate(self._python_state)
        if self._numpy:
            np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        if self._torch:
            self._torch.set_rng_state(self._torch_state)

    def _put_away(self) -> None:
        if "python" in self._names:
            self._python_state = random.getstate()
        if self._torch:
            self._torch_state = self._torch.get_rng_state()
