"""The sensor error that is allowed: one definition, for the attacks and for the harness that holds them to it."""

from typing import Any, final

import numpy as np

from brittle import host
from brittle.envs.spaces import Spaces
from brittle.pytrees import Module


def change_between(obs: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Exact for whole numbers too, which a float could round."""
    exact = np.float64 if obs.dtype.kind == "f" else np.int64
    return shown.astype(exact) - obs.astype(exact)


@final
class ErrorBound(Module):
    """Each feature stays within `size` of the truth, and within its space. Each array has a leading axis of 1."""

    size: Any
    low: Any
    high: Any
    whole: Any  # None where every feature is real

    @staticmethod
    def of(size: np.ndarray, spaces: Spaces, *, rounding: bool = True) -> "ErrorBound":
        """Without `rounding` down for whole numbers, it can still be scaled."""
        reachable = np.where(spaces.whole & rounding, np.floor(size), size)
        limits = (np.asarray(array, np.float64)[None] for array in (reachable, spaces.low, spaces.high))
        return ErrorBound(*limits, whole=spaces.whole[None] if spaces.whole.any() else None)

    def project(self, obs: Any, change: Any) -> Any:
        """The nearest change that is allowed. An observation that oversteps its space need not be brought back."""
        xp = host.namespace(obs)
        least = xp.maximum(-self.size, xp.minimum(self.low - obs, 0))
        most = xp.minimum(self.size, xp.maximum(self.high - obs, 0))
        return xp.minimum(xp.maximum(change, least), most)

    def enforce(self, obs: Any, wanted: Any) -> Any:
        """The nearest observations that are allowed, exactly so after rounding."""
        xp = host.namespace(obs)
        real, integer = (np.float64, np.int64) if xp is np else (np.float32, np.int32)
        true = obs.astype(real)
        change = wanted - true
        change = self.project(true, xp.where(xp.isnan(change), 0, change))
        if obs.dtype.kind != "f":
            return (obs.astype(integer) + change.astype(integer)).astype(obs.dtype)
        if self.whole is not None:
            change = xp.where(self.whole, xp.trunc(change), change)
        shown = (true + change).astype(obs.dtype)
        return xp.where(xp.abs(shown - true) > self.size, xp.nextafter(shown, obs), shown)
