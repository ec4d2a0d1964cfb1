"""What an agent's file says of the agent, beside its weights."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    """Where an agent came from, and what it was trained on."""

    name: str = "agent"
    sha256: str = ""
    env: str | None = None
    frame_stack: int = 1
    frame_size: int | None = None
    env_changes: str = ""  # wrappers or arguments that the file names, which brittle never runs by itself
    notes: tuple[str, ...] = ()  # sentences on how it was read, which every command shows
