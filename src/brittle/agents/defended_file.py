"""A defended agent, as a run folder keeps it: the defence, and a reference in place of the agent's own weights."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from brittle.agents import native
from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.crop import CropAgent, defend, own_values
from brittle.agents.fitting import in_key_order, rearranged
from brittle.agents.origin import Origin
from brittle.errors import InputError
from brittle.networks import Network


def _weights_sha256(agent: Agent) -> str:
    """Statistics are part of a network, so they count too."""
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(agent.policy))).hexdigest()


def can_refer_to(agent: Agent) -> bool:
    return bool(agent.white_box and agent.origin.path)


def values_bytes(agent: Agent, values: NetworkAgent) -> bytes:
    if values.network is own_values(agent):
        return native.with_header({"format": 2, "own_values": True}, {})
    return native.to_bytes(values)


def read_values(data: bytes, agent: Agent) -> Network:
    if "own_values" in (native.header_of(data) or {}):
        if (values := own_values(agent)) is None:
            raise InputError(f"These values are the audited agent's own, and {agent.origin.name} has no Q-values.")
        return values
    saved = native.network_agent_from_bytes(data)
    if agent.origin.layout and saved.origin.layout:
        return rearranged(saved.network, agent.origin.layout, saved.origin.layout)
    return saved.network


def to_bytes(agent: CropAgent, audited_in: Origin) -> bytes:
    base = agent.base
    tensors: dict[str, Any] = {}
    header = native.origin_header(audited_in) | {
        "format": 2,
        "sampled": isinstance(base, NetworkAgent) and base.sampled,
    }
    header["original"] = {
        "path": base.origin.path,
        "sha256": base.origin.sha256,
        "weights_sha256": _weights_sha256(base),
        "loading": base.origin.loading,
    }
    values = None if agent.values is own_values(base) else native.pack(agent.values, "values", tensors)
    header["crop"] = {"omega": agent.omega, "values": values}
    return native.with_header(header, tensors)


def from_bytes(data: bytes, path: Path, read: Callable[[Path, dict[str, Any]], Agent]) -> CropAgent:
    """`read` loads the original from its file and options. One that has moved is looked for beside `path`."""
    header = native.header_of(data)
    assert header is not None
    original = header["original"]
    named = path.parent / original["path"]
    places = [place for place in (named, path.parent / named.name) if place.is_file() and not place.samefile(path)]
    if not places:
        raise InputError(
            f"{path} holds only a defence of {named}, which is missing. Put it there, or beside this file."
        )
    origin = native.origin_from(header)
    for place in places:
        base = read(place, original["loading"])
        base = in_key_order(base, origin.layout, base.origin.layout)
        if _weights_sha256(base) == original["weights_sha256"]:
            break
    else:
        raise InputError(f"{path} defends {places[0]}, which has changed since the audit. Restore it, or audit again.")
    base = replace(base, origin=replace(origin, notes=base.origin.notes))
    if header["sampled"]:
        base = replace(base, sampled=True)
    crop = header["crop"]
    values = (
        native.unpack(crop["values"], "values", safetensors.numpy.load(data)) if crop["values"] else own_values(base)
    )
    assert values is not None
    return defend(base, values, crop["omega"])
