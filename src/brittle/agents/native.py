"""brittle's own agent format: a safetensors file whose metadata describes the networks."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from brittle.agents.base import Agent, NetworkAgent
from brittle.agents.crop import CropAgent, defend
from brittle.agents.origin import Origin
from brittle.envs.actions import Actions, BoxActions, DiscreteActions
from brittle.envs.layout import Part
from brittle.envs.sb3_atari import AtariSettings
from brittle.errors import InputError, check_format
from brittle.networks import Network
from brittle.networks.storage import pack, unpack

# Format 2 adds `atari`, `original`, `own_values`, `box`, `takes_mask`, and networks that are no plain chain.
# A file is written in the lowest format that holds it, so that older releases read it where they can.
FORMAT = 2
_ORIGIN = ("env", "env_changes", "frame_stack", "frame_size")


def origin_header(origin: Origin) -> dict[str, Any]:
    header = {name: getattr(origin, name) for name in _ORIGIN} | {"action_start": origin.action_start}
    if origin.layout:
        header["layout"] = origin.layout
    if origin.atari:
        header |= {"format": 2, "atari": asdict(origin.atari)}
    return header


def origin_from(header: dict[str, Any]) -> Origin:
    return Origin(
        **{name: header[name] for name in _ORIGIN},
        atari=AtariSettings.of(header["atari"]) if "atari" in header else None,
        layout=tuple(Part(*part) for part in header.get("layout", ())),
        action_start=header["action_start"],
    )


def with_header(header: dict[str, Any], tensors: dict[str, Any]) -> bytes:
    networks = header.get("network"), header.get("crop", {}).get("values")
    if any("nodes" in layout for layout in networks if layout):
        header = header | {"format": 2}
    arrays = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(arrays, {"brittle": json.dumps(header)})


def to_bytes(agent: Agent) -> bytes:
    base = agent.base if isinstance(agent, CropAgent) else agent
    if not isinstance(base, NetworkAgent):
        raise InputError(f"{agent.origin.name} is no plain network, so it cannot be saved as one.")
    tensors: dict[str, Any] = {}
    start = base.actions.start if isinstance(base.actions, DiscreteActions) else None
    header = {
        "format": 1,
        "obs_shape": base.obs_shape,
        "action_start": start,
        "outputs": base.outputs,
        "sampled": base.sampled,
        **origin_header(replace(base.origin, action_start=start)),
        "network": pack(base.network, "network", tensors),
    }
    if isinstance(base.actions, BoxActions):
        header |= {"format": 2, "box": asdict(base.actions)}
    if base.takes_mask:
        header |= {"format": 2, "takes_mask": True}
    if isinstance(agent, CropAgent):
        header["crop"] = {"omega": agent.omega, "values": pack(agent.values, "values", tensors)}
    return with_header(header, tensors)


def header_of(data: bytes) -> dict[str, Any] | None:
    """What brittle wrote in a safetensors file, or None if brittle did not write it."""
    size = int.from_bytes(data[:8], "little")
    text = json.loads(data[8 : 8 + size]).get("__metadata__", {}).get("brittle")
    if not text:
        return None
    header = json.loads(text)
    check_format("This agent", header["format"], FORMAT)
    return header


def _actions_from(header: dict[str, Any], network: Network) -> Actions:
    if box := header.get("box"):
        return BoxActions(tuple(box["lows"]), tuple(box["highs"]), tuple(box["env_shape"]), box["env_dtype"])
    return DiscreteActions(network.n_outputs, header["action_start"])


def from_bytes(data: bytes) -> Agent:
    header = header_of(data)
    tensors = safetensors.numpy.load(data)
    assert header is not None
    if "own_values" in header:
        raise InputError("This file only says that CRoP uses the audited agent's own Q-values. Name that agent.")
    network = unpack(header["network"], "network", tensors)
    agent = NetworkAgent(
        network=network,
        outputs=header["outputs"],
        sampled=header["sampled"],
        obs_shape=tuple(header["obs_shape"]),
        actions=_actions_from(header, network),
        takes_mask=header.get("takes_mask", False),
        origin=origin_from(header),
    )
    if crop := header.get("crop"):
        return defend(agent, unpack(crop["values"], "values", tensors), crop["omega"])
    return agent


def network_agent_from_bytes(data: bytes) -> NetworkAgent:
    agent = from_bytes(data)
    assert isinstance(agent, NetworkAgent)
    return agent


def is_agent_file(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "np") as file:
            return "brittle" in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False
