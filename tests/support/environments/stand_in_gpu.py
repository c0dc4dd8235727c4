"""A launcher whose machine seems to have a GPU.

The arithmetic runs on the CPU, but tensors are tagged and follow CUDA's rules: they do not mix
with the CPU's, and NumPy cannot read them.
"""

import traceback

import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MOVES = ("to", "copy_", "__set__", "__getitem__", "_has_compatible_shallow_copy_type")


def is_on_gpu(tensor):
    return not is_lazy(tensor) and getattr(tensor.untyped_storage(), "is_on_gpu", False)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class StandIn(TorchFunctionMode):
    used = sampled = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if function is torch.device and isinstance(args[0], int):
            return GPU
        given = tensors_in(args[:1] if name == "__deepcopy__" else (args, kwargs))
        on_gpu = any(map(is_on_gpu, given))
        if name == "__get__" and on_gpu and function.__self__.__name__ == "device":
            return GPU
        if name in ("numpy", "__array__") and on_gpu and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_gpu and name not in MOVES and any(t.dim() and not is_on_gpu(t) for t in given):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if name == "_parse_to":
            return function(*args, **kwargs)

        device = kwargs.get("device")
        if name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            device, args = args[1], (args[0], "cpu", *args[2:])
        elif device is not None:
            kwargs["device"] = "cpu"
        if device is not None or name == "cpu":
            on_gpu = name != "cpu" and torch.device(device).type == "cuda"
        result = function(*args, **kwargs)
        if name == "copy_":
            return result
        if name in ("to", "cpu") and on_gpu != is_on_gpu(args[0]):
            result = result.clone()
        for tensor in tensors_in(result) if on_gpu else ():
            tensor.untyped_storage().is_on_gpu = True
        if on_gpu and name in ("backward", "grad") and not self.used:
            self.used = True
            print("a gradient was taken on the stand-in GPU", flush=True)
        if on_gpu and name == "linear" and not self.sampled and _is_sampling():
            self.sampled = True
            print("actions were chosen on the stand-in GPU", flush=True)
        return result


def _is_sampling():
    return any(frame.f_code.co_name == "_collect" for frame, _ in traceback.walk_stack(None))


if __name__ == "__main__":
    from rl_entry import Launcher
    from rl_entry.envs.pace import Pace
    from rl_entry.platform import machine

    Pace.is_slow = False  # a busy machine may make a start seem slow, and slow copies use no GPU
    machine.GPU_DEVICES = (__file__,)  # any file that exists stands for the driver
    machine._gpus = lambda: (1, None)
    torch.cuda.manual_seed_all = lambda seed: print("CUDA was seeded", flush=True)
    torch.cuda.get_rng_state = lambda device: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda state, device: torch.set_rng_state(state)
    with StandIn():
        Launcher.train_main()
