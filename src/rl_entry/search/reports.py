"""What a trial tells the head, beside its metrics. A trial that fails reports why."""

from dataclasses import dataclass

from rl_entry.training.state import TrainingState

FAILURE = "_failure"  # in a config, sampling it failed; in a result, the trial did
VALUE = "_value"
SHORTFALL = "_shortfall"  # with constraints: how far outside them the trial's policy is
STATE = "_state"
SECONDS_LEFT = "_seconds_left"  # in a training trial's config: what remains of `search.seconds`


@dataclass
class StateInTransit:
    """A trial's model on its way to the head, with which the trial may share no disk.

    Tune keeps each trial's last result for good, so whoever takes the state leaves None.
    """

    state: TrainingState | None
