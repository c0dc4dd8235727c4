"""Check that a new endpoint answers one observation as the same model does here."""

import contextlib
import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tree

from rl_entry.aws.account import Account, tell
from rl_entry.core.errors import JobFailure, one_line, shortened
from rl_entry.envs.masks import KEY
from rl_entry.policy.loading import Model
from rl_entry.serving.bodies import JSON, answer
from rl_entry.spaces.layout import Leaf


def sample_request(model: Model) -> tuple[str, Any]:
    """Build a request with one observation, and return it with the local model's answer."""
    policy, actor = next(iter(model.actors.items()))

    def request_and_answer(observation: Any, info: Mapping[str, Any]) -> tuple[str, Any]:
        request: dict[str, Any] = {"observations": [observation]}
        if actor.spaces.has_mask_input and not actor.named:
            request["masks"] = [info.get(KEY, [1] * actor.spaces.action.options)]
        if actor.state_size:
            request["states"] = [None]
        if len(model.actors) > 1:
            request["policy"] = policy
        body = json.dumps(request, default=lambda array: array.tolist())
        return body, json.loads(answer(model, body.encode(), JSON, JSON, None))

    if actor.named:
        return request_and_answer(actor.named.example(), {})
    record = model.manifest.environment
    # Only Gymnasium's own: any other would run code that the model names.
    maker = getattr(gym.registry.get(record.id), "entry_point", None)
    is_gymnasiums = isinstance(maker, str) and maker.startswith("gymnasium.envs.")
    if is_gymnasiums and not record.wrappers:
        with (
            contextlib.suppress(Exception),  # it may need packages or files that are not here
            contextlib.redirect_stdout(sys.stderr),
            gym.make(record.id, **record.config) as env,
        ):
            return request_and_answer(*env.reset(seed=0))
    tell(f"notice: {shortened(record.id)} is not run here, so the check makes up an observation.")
    return request_and_answer(_made_up(actor.spaces.observation.leaves), {})


def check_endpoint(account: Account, name: str, body: str, expected: Any) -> None:
    """Send `body` to the endpoint, and fail unless its actions are the `expected` ones."""

    def invoke() -> bytes:
        action, doing = "sagemaker:InvokeEndpoint", f"calling {name}"
        with account.using(action, doing, "sagemaker-runtime") as runtime:
            response = runtime.invoke_endpoint(EndpointName=name, ContentType=JSON, Body=body)
            return bytes(response["Body"].read())

    got = account.patiently(invoke).decode(errors="replace")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if _agree(json.loads(got)["actions"], expected["actions"]):
            return
    raise JobFailure(
        one_line(
            f"{name} answers {shortened(got)}, where the model here answers "
            f"{shortened(json.dumps(expected))}. Its image may be of another release"
        )
    )


def _made_up(leaves: Sequence[Leaf], depth: int = 0) -> Any:
    """Make up an observation that fits the space with these leaves."""
    leaf = leaves[0]
    if len(leaf.path) == depth:
        # Ones fit every type of array, and as a mask they allow every action.
        return np.reshape(leaf.starts, leaf.shape) if leaf.starts else np.ones(leaf.shape, int)
    keys = dict.fromkeys(leaf.path[depth] for leaf in leaves)
    parts = {
        key: _made_up([inner for inner in leaves if inner.path[depth] == key], depth + 1)
        for key in keys
    }
    return list(parts.values()) if isinstance(leaf.path[depth], int) else parts


def _agree(got: Any, expected: Any) -> bool:
    """Whether two actions are the same, apart from how another processor rounds floats."""
    tree.assert_same_structure(got, expected)
    pairs = zip(tree.flatten(got), tree.flatten(expected), strict=True)
    return all(
        one == other or math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-4) for one, other in pairs
    )
