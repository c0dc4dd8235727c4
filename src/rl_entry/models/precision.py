"""Make torch compute in true float32, as ONNX Runtime does."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32 and bfloat16 arithmetic on float32 tensors for a while.

    From Ampere on, cuDNN rounds the operands of convolutions and LSTMs to TF32's 10 bits by
    default. The user's code may ask the same of matrix products, also on the CPU.
    """
    backends: Any = torch.backends
    cudnn, cuda, mkldnn = backends.cudnn, backends.cuda, backends.mkldnn
    kernels = (cudnn.conv, cudnn.rnn, cuda.matmul, mkldnn.conv, mkldnn.rnn, mkldnn.matmul)
    precisions = [kernel.fp32_precision for kernel in kernels]
    # Torch also has two older switches. Reading one raises while it disagrees with those above, so
    # they are never read here, and are set in step for any code that does read them.
    cudnn_allowed_tf32 = cudnn.conv.fp32_precision == "tf32"
    matmul_level = "high" if cuda.matmul.fp32_precision == "tf32" else "highest"
    if mkldnn.matmul.fp32_precision == "bf16":
        matmul_level = "medium"
    try:
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        yield
    finally:
        cudnn.allow_tf32 = cudnn_allowed_tf32
        torch.set_float32_matmul_precision(matmul_level)
        for kernel, precision in zip(kernels, precisions, strict=True):
            kernel.fp32_precision = precision
