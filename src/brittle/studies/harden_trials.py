"""Short audits that choose between candidates. Their jobs share a schedule, since one audit leaves cores idle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from brittle.runs.jobs import Job, Outcome, outcomes_within, within
from brittle.runs.results import Finding, select, summarise
from brittle.studies import suite
from brittle.studies.audit import Audit
from brittle.studies.harden import OTHER_FAULTS


def _sizes(found: Mapping[str, Finding], against: Sequence[str]) -> dict[str, list[float]]:
    tried = found["other_faults"].details if "faults" in against else {}
    others = [tried[fault] for fault in OTHER_FAULTS if fault in tried]
    return {
        "sensors": [found["halving_epsilon"].value or 0] if "sensors" in against else [],
        "actions": [found["forced_actions"].value or 0] if "actions" in against else [],
        "delay": [found["halving_delay"].value or 0] if "faults" in against else [],
        "others": [one["fails_at"] or one["survived"] for one in others],
    }


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    audit: Audit

    @property
    def _scope(self) -> str:
        return f"trial-{self.name}"

    def jobs(self) -> list[Job]:
        """A learner that resumes outside a twin ends with other weights, so they hold for one file only."""
        variant = repr((self.audit.agent.origin.sha256, self.audit.settings))
        return [within(self._scope, {}, replace(job, variant=variant)) for job in suite.jobs(self.audit)]

    def strength(self, outcomes: Mapping[str, Outcome], before: Mapping[str, Finding], against: Sequence[str]) -> float:
        """The mean logarithm of how far each breaking point has moved."""
        own = outcomes_within(self._scope, outcomes)
        rows = summarise(sample for outcome in own.values() for sample in outcome.samples)
        old = _sizes(before, against)
        moves = [
            np.log(np.maximum(new, 1e-12) / np.maximum(old[name], 1e-12)).mean()
            for name, new in _sizes(suite.findings(self.audit, own, rows)[0], against).items()
            if new
        ]
        # Of two that survive all that was tried, the one that scores more there.
        worst = min((row["mean"] for row in select(rows, method="worst")), default=0)
        return float(np.mean(moves)) + 1e-3 * float(np.tanh(worst / (abs(before["clean_return"].value or 0) + 1)))
