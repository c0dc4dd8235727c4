"""NumPy's .npy format, which the SageMaker SDK sends by default. Nothing is unpickled."""

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy_format

from rl_entry.core.errors import shortened
from rl_entry.policy.actor import Actor
from rl_entry.serving.rows import flat_leaves, flat_widths
from rl_entry.spaces.actions import Array


def read_array(body: bytes) -> Array:
    """Not np.load, which sets aside whatever memory the header asks for."""
    stream = io.BytesIO(body)
    try:
        is_first_version = npy_format.read_magic(stream) == (1, 0)
        read_header = (
            npy_format.read_array_header_1_0
            if is_first_version
            else npy_format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise ValueError(f"the body is not a .npy array: {shortened(error)}") from None
    if dtype.kind not in "biuf":
        raise ValueError(
            "the array holds something other than numbers, and pickles are never read. Send a "
            "Dict or Tuple observation as JSON, or as flat rows of numbers"
        )
    if min(shape, default=1) < 1:
        raise ValueError("the array is empty")
    if math.prod(shape) * dtype.itemsize != len(body) - stream.tell():
        raise ValueError(f"the body's length does not fit its shape, {shortened(list(shape))}")
    flat = np.frombuffer(body, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if is_fortran else "C")


def as_flat_rows(actor: Actor, array: Array) -> tuple[Array, bool]:
    """The observations as `[rows, values]`, and whether it was one, with no batch axis."""
    leaves, width = flat_leaves(actor), sum(flat_widths(actor))
    shape = leaves[0].shape if len(leaves) == 1 else (width,)
    if array.shape != shape and (array.ndim == 0 or array.shape[1:] not in (shape, (width,))):
        raise ValueError(
            f"the array has shape {list(array.shape)}, but an observation has {list(shape)}"
        )
    return array.reshape(-1, width), array.shape == shape


def array_bytes(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()
