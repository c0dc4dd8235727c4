"""Run a function of the user's as a trial."""

import faulthandler
import time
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

_report_to_tune = tune.report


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
    objective, watchdog = plan.settings.search.objective or "", _Watchdog(plan.settings)
    _watchdogs[:], tune.report = [watchdog], _watched_report
    watchdog.start()
    try:
        if FAILURE in config:
            raise BadInput(config[FAILURE])
        returned = import_user_callable(objective)(config)
    except BadInput as error:
        returned = {FAILURE: str(error)}
    except Exception as error:  # not SystemExit, with which Tune ends a trial that ASHA pruned
        returned = {FAILURE: f"{objective} raised {what_raised(error)}"}
    finally:
        watchdog.stop()
    if isinstance(returned, dict):
        _report_to_tune(returned | {"stop_reason": "returned"})
    elif returned is not None:
        _report_to_tune({plan.settings.search.metric: returned, "stop_reason": "returned"})


class _Watchdog:
    """Ends the process, with its stack, if a trial goes too long without a report."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._started = settings, time.monotonic()

    def start(self) -> None:
        seconds = longest_silence(self._settings, time.monotonic() - self._started)
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)

    def stop(self) -> None:
        faulthandler.cancel_dump_traceback_later()


_watchdogs: list[_Watchdog] = []  # the running trial's. The process runs one after another


def _watched_report(*arguments: Any, **keywords: Any) -> None:
    """Takes the place of `tune.report`, so that each report gives the trial more time."""
    (watchdog,) = _watchdogs
    watchdog.stop()
    _report_to_tune(*arguments, **keywords)
    watchdog.start()
