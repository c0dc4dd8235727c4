"""Try the user's encoder before training, and say which of their lines is at fault."""

import inspect
import re
import traceback
import warnings
from collections.abc import Callable, Iterable

import torch
from ray.rllib.core.models.base import ENCODER_OUT
from torch import Tensor, nn

from rl_entry.core.errors import JobFailure
from rl_entry.core.tracebacks import is_users
from rl_entry.models.precision import full_precision

_PLACE = re.compile(r'^\s*(?:File ")?([^"\n]+\.py)(?:", line |\()(\d+)', re.MULTILINE)


def check_encoder(make: Callable[[], nn.Module], features: Tensor) -> None:
    """Raise `JobFailure` if the encoder could not be trained, stored or exported faithfully.

    `make` builds the copies that are tried, so the job's own network is left alone. `features` are
    varied rows, as the network takes them.
    """
    first, second = make().to(features.device), make().to(features.device)

    def encoded(rows: Tensor, encoder: nn.Module = first) -> Tensor:
        return encoder({"obs": rows})[ENCODER_OUT]  # type: ignore[no-any-return]

    with torch.no_grad(), full_precision():
        together = encoded(features)
        if not together.isfinite().all():
            raise JobFailure("its forward() returned NaN or infinity")
        if not _are_close(encoded(features), together):
            raise JobFailure(
                "in evaluation mode, two calls with one observation give different features. "
                "Randomness and changes to buffers must depend on self.training"
            )
        second.load_state_dict(first.state_dict())
        if not _are_close(encoded(features, second), together):
            raise JobFailure(
                "it holds something random that is not in its state_dict(), so a checkpoint would "
                "lose it. Use register_buffer for a tensor, and nn.ModuleList for a list of layers"
            )
        if not _are_close(torch.cat([encoded(row) for row in features.split(1)]), together):
            raise JobFailure(
                "in evaluation mode, an observation's features depend on the others in its batch"
            )
    _check_gradient(lambda: encoded(features, first.train()))


def _check_gradient(forward: Callable[[], Tensor]) -> None:
    """Run a backward pass, and name the user's line if it fails."""
    # Anomaly detection tells in a warning where the forward pass made what fails.
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with torch.autograd.set_detect_anomaly(True, check_nan=False):
            features = forward()
            try:
                if features.requires_grad:
                    features.sum().backward()
            except RuntimeError as error:
                places = _users_places(str(warning.message) for warning in heard)
                cause = str(error).partition(". Hint")[0]
                place = f" at {places[-1]}" if places else ""
                raise JobFailure(f"its gradient fails{place}: {cause}") from None


def _are_close(found: Tensor, expected: Tensor) -> bool:
    # Wide enough for a GPU, whose rounding depends on the size of the batch.
    return torch.allclose(found, expected, 1e-2, 1e-2 * expected.abs().max().item())


def unexportable_line(error: BaseException) -> str | None:
    """Find the user's `file:line` behind an error of torch's ONNX exporter, if there is one.

    The exporter fails on a node of its graph, which knows the calls that made it.
    """
    frames = reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
    nodes = (frame.f_locals.get("node") for frame in frames)
    sources = (str(node.sourceRange()) for node in nodes if isinstance(node, torch.Node))
    return next(iter(_users_places(sources)), None)


def definition_line(encoder: Callable[..., object]) -> str | None:
    """Return the `file:line` of the encoder's `forward`, or of the function that builds it."""
    function = getattr(encoder, "forward", encoder)
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"


def _users_places(texts: Iterable[str]) -> list[str]:
    """Pick each `file:line` of the user's code out of tracebacks that torch gives as text."""
    places = [place for text in texts for place in _PLACE.findall(text)]
    return [f"{file}:{line}" for file, line in places if is_users(file)]
