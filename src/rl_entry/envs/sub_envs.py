"""Reach the sub-environments of Gymnasium's vector environments, also in other processes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rl_entry.envs.wrappers import wrapper_chain


@dataclass
class _Maker:
    """Makes one sub-environment with the user's function, and prepares it."""

    make: Callable[[], Any]
    prepare: Callable[[Any], None]
    made: Any = None  # in this process. An AsyncVectorEnv makes one here, to read its spaces

    def __call__(self) -> Any:
        self.made = self.make()
        self.prepare(self.made)
        return self.made

    def __reduce__(self) -> Any:
        return _Maker, (self.make, self.prepare)


@contextlib.contextmanager
def sub_envs_prepared(prepare: Callable[[Any], None]) -> Iterator[None]:
    """Have the vector environments that the block makes call `prepare` on each sub-environment.

    That happens in the sub-environment's own process, which cannot be reached afterwards.
    """

    def preparing(constructor: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(constructor)
        def construct(self: Any, env_fns: Any, *arguments: Any, **keywords: Any) -> None:
            constructor(self, [_Maker(make, prepare) for make in env_fns], *arguments, **keywords)

        return construct

    kinds: list[Any] = [SyncVectorEnv, AsyncVectorEnv]
    constructors = {kind: kind.__init__ for kind in kinds}
    for kind, constructor in constructors.items():
        kind.__init__ = preparing(constructor)
    try:
        yield
    finally:
        for kind, constructor in constructors.items():
            kind.__init__ = constructor


def chain_with_sub_env(env: Any) -> list[Any]:
    """Its `wrapper_chain`, followed by that of a vector environment's first sub-environment."""
    chain = wrapper_chain(env)
    if isinstance(chain[-1], SyncVectorEnv | AsyncVectorEnv):
        maker = next(iter(chain[-1].env_fns))
        if isinstance(maker, _Maker):
            return chain + wrapper_chain(maker.made)
    return chain
