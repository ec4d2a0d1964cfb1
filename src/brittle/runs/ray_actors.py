"""A team of Ray actors that is called in step, and that replaces the members it loses."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from brittle.runs.cluster import import_ray
from brittle.runs.payload import Payload, pack, unpack

_START_SECONDS = 300.0  # to find a node, import, build the environments and compile
_LOSSES_IN_A_ROW = 3  # of every member, with no answer between


class _Host:
    def build(self, payload: Payload, *arguments: Any) -> None:
        self._member = unpack(payload)(*arguments)

    def call(self, *arguments: Any) -> Any:
        return self._member(*arguments)


@dataclass
class _Member:
    handle: Any
    building: Any  # a reference, or None once it is ready
    deadline: float


class Team:
    """Each builder runs in an actor of its own, and gives the function that answers there."""

    def __init__(self, builders: Sequence[Callable[..., Callable[..., Any]]], timeout: float) -> None:
        self._ray = import_ray()
        self._timeout = timeout
        # They claim no core, so that a fleet can have more workers than the cluster has cores.
        self._host = self._ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Host)
        self._payload = [pack(builder) for builder in builders]
        self._members: dict[int, _Member] = {}
        self._losses = [0] * len(builders)

    def _launch(self, index: int, arguments: tuple[Any, ...]) -> None:
        if index in self._members:
            self._ray.kill(self._members[index].handle)
        handle = self._host.remote()
        building = handle.build.remote(self._payload[index], *arguments)
        self._members[index] = _Member(handle, building, time.monotonic() + _START_SECONDS)

    def _replace(self, index: int, arguments: tuple[Any, ...]) -> None:
        self._losses[index] += 1
        if min(self._losses) >= _LOSSES_IN_A_ROW:
            raise RuntimeError(
                f"every remote worker died or timed out {_LOSSES_IN_A_ROW} times in a row. "
                "If the environment is only slow, give a longer --worker-timeout"
            )
        self._launch(index, arguments)

    def _result(self, reference: Any) -> tuple[bool, Any]:
        """Whether its actor lived to answer, and the answer. What the actor's own code raised is raised here."""
        try:
            return True, self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except self._ray.exceptions.RayError:
            return False, None

    def _admit(self, restarts: Sequence[tuple[Any, ...]], patience: float) -> int:
        """Let in the members that have finished building, and count those that are ready."""
        building = {member.building: index for index, member in self._members.items() if member.building is not None}
        built = self._ray.wait(list(building), timeout=patience, num_returns=len(building))[0] if building else []
        for reference, index in building.items():
            if reference in built and self._result(reference)[0]:
                self._members[index].building = None
            elif reference in built or time.monotonic() > self._members[index].deadline:
                self._replace(index, restarts[index])
        return sum(member.building is None for member in self._members.values())

    def start(self, arguments: Sequence[tuple[Any, ...]]) -> None:
        """Build every member afresh, and give each one try to be there for the first call."""
        for index, own in enumerate(arguments):
            self._launch(index, own)
        while self._admit(arguments, 0.1) + sum(map(bool, self._losses)) < len(arguments):
            pass

    def call(self, arguments: Sequence[tuple[Any, ...]], restarts: Sequence[tuple[Any, ...]]) -> dict[int, Any]:
        """The answers that came in time, by member: at least one. The others are replaced, built from `restarts`."""
        answers: dict[int, Any] = {}
        while not answers:
            ready = self._admit(restarts, 0)
            while not ready:
                ready = self._admit(restarts, 0.1)
            asked = {
                member.handle.call.remote(*arguments[index]): index
                for index, member in self._members.items()
                if member.building is None
            }
            in_time, _ = self._ray.wait(list(asked), timeout=self._timeout, num_returns=len(asked))
            for reference, index in asked.items():
                alive, answer = self._result(reference) if reference in in_time else (False, None)
                if alive:
                    answers[index] = answer
                    self._losses[index] = 0
                else:
                    self._replace(index, restarts[index])
        return answers

    def close(self) -> None:
        for member in self._members.values():
            self._ray.kill(member.handle)


def cluster_cores() -> int:
    return max(1, int(import_ray().cluster_resources().get("CPU", 0)))
