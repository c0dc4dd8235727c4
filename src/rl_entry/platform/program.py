"""Run a user's launcher in this process, and take over where it calls `train_main()`.

In this process, so that signals reach the job and the launcher's real error reaches the user.
"""

import gc
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform import adapters, code_snapshot
from rl_entry.platform.processes import flush_open_files
from rl_entry.platform.supervisor import note_completed

if TYPE_CHECKING:
    from rl_entry.launcher import Launcher

# What `train_main()` does instead of starting a job of its own, while a program runs.
handover: "Callable[[Launcher], None] | None" = None


class _Finished(BaseException):
    """Unwinds the program past its own `except Exception`."""

    def __init__(self, error: BaseException | None) -> None:
        self.error = error


def run_program(
    program: Path,
    use: "Callable[[Launcher], None]",
    *,
    arguments: Sequence[str] = (),
    to_its_end: bool = False,
) -> bool:
    """Run a launcher as `__main__`, and have its `train_main()` call `use` with the Launcher.

    Returns whether it did. The lines after that call run only with `to_its_end`.
    """
    global handover
    if not program.is_file():
        raise BadInput(f"the program {program} does not exist")
    was_called = False

    def take_over(launcher: "Launcher") -> None:
        nonlocal was_called
        was_called = True
        note_completed(False)
        try:
            use(launcher)
        except BaseException as error:
            raise _Finished(error) from None
        if not to_its_end:
            raise _Finished(None)
        note_completed(True)

    our_arguments, sys.argv, handover = sys.argv, [str(program), *arguments], take_over
    sys.path.insert(0, str(program.parent))
    code_snapshot.first_folder = Path.cwd()
    adapters.installed().offer_modules()
    try:
        runpy.run_path(
            str(program),
            adapters.installed().launcher_globals(program.read_bytes()),
            run_name="__main__",
        )
    except _Finished as finished:
        if finished.error is not None:
            raise finished.error from None
    except SystemExit as ended:
        if ended.code not in (None, 0):
            raise JobFailure(one_line(f"{program.name} exited with {ended.code}")) from None
        if to_its_end and not was_called and b"train_main(" in program.read_bytes():
            cause = f"{program.name} exited before it reached train_main(): {what_raised(ended)}"
            raise JobFailure(one_line(cause)) from None
    except Exception as error:
        raise _failure(program, error) from None
    finally:
        sys.argv, handover = our_arguments, None
        gc.unfreeze()
        flush_open_files()  # the job's process ends without Python's own clearing up
    return was_called


def _failure(program: Path, error: Exception) -> JobFailure:
    cause = f"{program.name} raised {what_raised(error)}"
    if isinstance(error, SyntaxError | ImportError):
        return BadInput(cause + adapters.installed().import_advice(error))
    return JobFailure(f"{cause}\n\n{''.join(traceback.format_exception(error))}")
