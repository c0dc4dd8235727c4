"""`rl_entry.Callback`: the class that a user extends to hear of a job, and to end its training."""

from types import SimpleNamespace


class Event(SimpleNamespace):
    """What happened, as attributes that hold plain data. `vars(event)` can be written as JSON.

    Every event also says which training it is of. `scope` is "job", or else "seed" or "trial" for
    one of a job's several trainings. `seed` is that one's seed, and `trial` its number or None.
    """


class Callback:
    """Override the events that you want, and name the class in the setting `callbacks`.

    It runs in a process of its own, and the job waits for each call. If it raises, hangs or exits,
    the job says where, and goes on. Each seed of `repeats` and each trial of a search makes its
    own object of the class, beside the job's.
    """

    def on_start(self, event: Event) -> None:
        """The job begins or continues: `kind`, `job_id`, `settings`, and earlier `history`."""

    def on_iteration(self, event: Event) -> bool | None:
        """An iteration has ended: its `row` of metrics, its episodes' `returns`, and `share_done`.

        Return True to end training here. The model is then exported and scored as usual.
        """
        return None

    def on_evaluation(self, event: Event) -> None:
        """A policy was scored: `return_mean`, `returns`, `info`, and `is_final` for the export."""

    def on_checkpoint(self, event: Event) -> None:
        """A checkpoint was written to `folder`."""

    def on_trial(self, event: Event) -> None:
        """A search's trial has ended: its `result`, and the `best_value` so far."""

    def on_end(self, event: Event) -> None:
        """It is all over: the job's `summary` and its `model` folder, each None if it has none."""


EVENTS = tuple(name for name in vars(Callback) if name.startswith("on_"))
