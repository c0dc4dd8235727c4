"""Run a function of the user's as a trial."""

import faulthandler
import time
from collections.abc import Callable
from typing import Any

from ray import tune

from rl_entry.config.plan import Plan
from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform.code_snapshot import WithCode
from rl_entry.platform.user_code import import_user_callable, use_code_folders
from rl_entry.rllib.cluster import restore_home
from rl_entry.search.reports import FAILURE

GRACE_SECONDS = 5.0  # for the report with which `stop.seconds` ends a trial in good order


def longest_silence(settings: Settings, seconds_run: float) -> float:
    """How long a trial may go without a report."""
    limit = settings.algorithm.sample_timeout_s
    if settings.stop.seconds is None:
        return limit
    grace = max(GRACE_SECONDS, settings.stop.seconds)
    return min(limit, max(settings.stop.seconds - seconds_run, 0) + grace)


def run_objective(config: dict[str, Any], carried: WithCode[Plan]) -> None:
    """What Tune runs for one trial of the user's function."""
    restore_home()
    plan = carried.unpack()
    use_code_folders(plan.request.code_folders)
    objective, report = plan.settings.search.objective or "", _watch(plan.settings)
    try:
        if FAILURE in config:
            raise BadInput(config[FAILURE])
        returned = import_user_callable(objective)(config)
    except BadInput as error:
        returned = {FAILURE: str(error)}
    except Exception as error:  # not SystemExit, with which Tune ends a trial that ASHA pruned
        returned = {FAILURE: f"{objective} raised {what_raised(error)}"}
    finally:
        faulthandler.cancel_dump_traceback_later()
    if isinstance(returned, dict):
        report(returned | {"stop_reason": "returned"})
    elif returned is not None:
        report({plan.settings.search.metric: returned, "stop_reason": "returned"})


_watched: dict[str, Any] = {"report": tune.report}  # the process runs one trial after another


def _watch(settings: Settings) -> Callable[..., None]:
    """Ends this process with its stack if the objective falls silent. Returns Tune's report."""
    _watched.update(settings=settings, started=time.monotonic())
    tune.report = _report
    _arm()
    return _watched["report"]  # type: ignore[no-any-return]


def _report(*arguments: Any, **keywords: Any) -> None:
    faulthandler.cancel_dump_traceback_later()
    _watched["report"](*arguments, **keywords)
    _arm()


def _arm() -> None:
    seconds = longest_silence(_watched["settings"], time.monotonic() - _watched["started"])
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
