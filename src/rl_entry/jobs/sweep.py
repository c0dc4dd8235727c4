"""Score a model at each value in a list that was given for one option."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rl_entry.config.decoding import jsonable
from rl_entry.config.plan import Entry
from rl_entry.config.request import Request
from rl_entry.config.swept_option import SeveralValues
from rl_entry.core.errors import BadInput, JobFailure, shortened
from rl_entry.core.notices import notice, notices_sent_to
from rl_entry.core.secrets import hide
from rl_entry.core.tables import aligned
from rl_entry.jobs.evaluate import Evaluation, ReadRequest
from rl_entry.jobs.evaluate_on_log import LogEvaluation
from rl_entry.platform.inputs import Inputs
from rl_entry.reporting.formatting import number, span
from rl_entry.reporting.verdict import display_name


@dataclass(frozen=True)
class Sweep:
    """What `evaluate` found at each value of an option, each time with the same episodes' seeds."""

    option: str
    values: Sequence[Any]  # as they may be shown
    evaluations: Sequence[Evaluation]

    def to_json(self) -> dict[str, Any]:
        scores = [
            {"value": value, **evaluation.to_json()}
            for value, evaluation in zip(self.values, self.evaluations, strict=True)
        ]
        shared = {key: scores[0][key] for key in ("environment", "seed", "episodes")}
        return {**shared, "option": self.option, "scores": scores}

    def table(self) -> str:
        """A row for each value: the model's return, each baseline's, and the model's figures."""
        scores = self.to_json()["scores"]
        baselines = list(dict.fromkeys(name for score in scores for name in score["baselines"]))
        keys = list(dict.fromkeys(key for score in scores for key in score["info"]))
        headings = [self.option, "model", "95% interval", *map(display_name, baselines)]
        rows = [[*headings, *(f"info.{key}" for key in keys), "verdict"]]
        for score, evaluation in zip(scores, self.evaluations, strict=True):
            figures = [score["baselines"].get(name, {}).get("return_mean") for name in baselines]
            figures += [score["info"].get(key) for key in keys]
            rows.append(
                [
                    shortened(score["value"]),
                    number(score["return_mean"]),
                    span(score["return_interval"]) if score["return_interval"] else "-",
                    *("-" if figure is None else number(figure) for figure in figures),
                    evaluation.verdict.headline,
                ]
            )
        return aligned(rows)


def at_each_value(
    evaluate: Callable[[ReadRequest], Evaluation | LogEvaluation],
    read_request: ReadRequest,
    *,
    is_recorded: bool = False,
) -> Evaluation | LogEvaluation | Sweep:
    """Evaluate once, or once for each value where the request has a list for an option."""
    try:
        return evaluate(read_request)
    except SeveralValues as raised:
        several = raised
    if is_recorded:
        raise BadInput(f"--record: a log is of one scenario. Give {several.name} one value")

    def request_with(entry: Entry, inputs: Inputs) -> Request:
        request = read_request(inputs)
        return replace(request, fixed={**request.fixed, several.path: entry})

    values = jsonable(hide(several.entry.value, several.name))
    evaluations, notices = [], list[str]()
    try:
        with notices_sent_to(notices.append):
            for value, entry in zip(values, several.entries(), strict=True):
                try:
                    evaluation = evaluate(partial(request_with, entry))
                    assert isinstance(evaluation, Evaluation)  # a log has no options
                    evaluations.append(evaluation)
                except JobFailure as failure:
                    where = f"at {several.name}={shortened(value)}"
                    raise type(failure)(*(f"{where}, {text}" for text in failure.args)) from None
    finally:
        for text in dict.fromkeys(notices):
            notice(text)
    return Sweep(several.name, values, evaluations)
