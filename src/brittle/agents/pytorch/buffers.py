"""What the tensors that belong to no layer say of a network's outputs."""

from dataclasses import replace

import numpy as np

from brittle.agents.extras import says
from brittle.agents.heads import Head
from brittle.agents.pytorch.acting import SPREAD
from brittle.agents.pytorch.layers import Tensors
from brittle.agents.pytorch.order import Chain

_SUPPORT = r"atoms|supports?|z"
_FRACTIONS = r"taus?|quantiles|fractions"
_BOUNDS = r"scale|bias|low|high|min|max|limit|bounds?|range"
_BOOKKEEPING = r"alpha|steps?|count|counter|iter|iterations?|updates?|eps|epsilon"


def _own_name(key: str) -> str:
    return key.rpartition(".")[2]


def _is_deviation(key: str, tensors: Tensors) -> bool:
    """Of the actions. That of observations has a mean beside it."""
    parent = key.rpartition(".")[0]
    has_mean = any(other.rpartition(".")[0] == parent and says(_own_name(other), "mean") for other in tensors)
    if not says(_own_name(key), SPREAD) or says(key, r"obs?|observations?|states?|inputs?"):
        return False
    return not has_mean or says(_own_name(key), r"log\w*|actions?")


def about_outputs(tensors: Tensors) -> Tensors:
    return {
        key: tensor
        for key, tensor in tensors.items()
        if says(_own_name(key), f"{_SUPPORT}|{_FRACTIONS}")
        or (says(_own_name(key), r"actions?|act") and says(_own_name(key), _BOUNDS))
        or _is_deviation(key, tensors)
    }


def is_bookkeeping(key: str, tensor: np.ndarray) -> bool:
    return tensor.size == 1 and says(_own_name(key), _BOOKKEEPING)


def _only(tensors: Tensors, pattern: str, *sizes: int) -> np.ndarray | None:
    found = [
        tensor.astype(float).ravel()
        for key, tensor in tensors.items()
        if says(_own_name(key), pattern) and tensor.size in sizes
    ]
    return found[0] if found and all(np.array_equal(found[0], other) for other in found) else None


def discrete_head(chain: Chain, tensors: Tensors, count: int | None) -> Head:
    each = chain[-1].outputs // count if count else 0
    if (support := _only(tensors, _SUPPORT, each)) is not None:
        return Head("atoms", support)
    if "quantile_net.quantile_net." in chain[-1].name:  # sb3-contrib's
        return Head("quantiles-first")
    has_tianshous_fractions = any(_own_name(key) == "tau_hat" and one.size == each for key, one in tensors.items())
    return Head("quantiles" if has_tianshous_fractions else None)


def box_head(tensors: Tensors, size: int) -> Head:
    named = {_own_name(key): tensor for key, tensor in tensors.items()}
    head = Head(log_deviation=_only(tensors, r"log|logstd", 1, size))
    if (deviation := named.get("std", named.get("std_param"))) is not None and (deviation > 0).all():  # rsl_rl's
        head = Head(log_deviation=np.log(deviation.astype(float)))
    if "action_scale" in named:
        return replace(head, scaling=(named["action_scale"], named.get("action_bias", np.zeros(1))))
    return head


def is_cleanrls_gaussian(chain: Chain, tensors: Tensors) -> bool:
    return _own_name(chain[-1].parent) == "actor_mean" and "actor_logstd" in map(_own_name, tensors)


def library_ending(chain: Chain, tensors: Tensors, *, ends_its_sequential: bool) -> str | None:
    """The activation after the last layer, where the names are those of a library whose code settles it."""
    named = set(map(_own_name, tensors))
    if _own_name(chain[-1].name) in ("fc_mu", "fc_mean") and {"action_scale", "action_bias"} <= named:
        return "tanh"  # CleanRL's DDPG, TD3 and SAC
    rsl_rl = _own_name(chain[-1].parent) == "mlp" and named & {"std_param", "log_std_param"}
    early_rsl_rl = chain[-1].parent.endswith("model_state_dict.actor") and "std" in named
    is_plain = is_cleanrls_gaussian(chain, tensors) or rsl_rl or early_rsl_rl
    return "identity" if is_plain and ends_its_sequential else None
