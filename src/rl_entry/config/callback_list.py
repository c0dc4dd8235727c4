"""The entries of `callbacks`: each a `module:Class`, or a mapping of that to its arguments."""

import json
from collections.abc import Mapping
from typing import Any

from rl_entry.config.decoding import jsonable
from rl_entry.config.wrapper_list import name_and_arguments
from rl_entry.core.secrets import hide

PATH = "callbacks"
IN_PLACE_OF_RLLIBS = (
    "RLlib's callbacks are never called, since RLlib does not run the loop. Use a hook instead: "
    "extend rl_entry.Callback, and name the class in rl.callbacks. For custom metrics, put them "
    "in the environment's `info` and name them in rl.env.info_metrics; for a curriculum, use "
    "rl.env.options"
)


def identity_of(entry: str | Mapping[str, Any]) -> str:
    """An entry as one line of text without secrets, by which a checkpoint knows it."""
    name, arguments = name_and_arguments(entry)
    return f"{name} {json.dumps(jsonable(hide(arguments)), sort_keys=True)}" if arguments else name
