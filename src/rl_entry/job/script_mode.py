"""SageMaker's script mode: fetch the user's code and get it ready to run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rl_entry.job.inputs import Inputs


@contextmanager
def user_code(inputs: Inputs) -> Iterator[tuple[Inputs, Sequence[str]]]:
    """Yields the inputs with `program` filled in, and the arguments that the program is given."""
    yield inputs, ()
