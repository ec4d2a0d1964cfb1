"""`--require` rules, judged on the headline findings."""

from collections.abc import Mapping

from brittle.runs.results import Finding, Verdict
from brittle.settings import Rule


def verdict_on(rule: Rule, findings: Mapping[str, Finding]) -> Verdict:
    finding = findings.get(rule.name)
    if finding is None or finding.value is None:
        return Verdict(rule=rule.text, passed=False, reason=f"{rule.name} could not be measured")
    amount = f"{finding.value:g} {finding.units}".strip()
    if finding.above:
        passed = rule.at_least and rule.decisive_size <= finding.value
        return Verdict(rule=rule.text, passed=passed, reason=f"{rule.name} is above {amount}, the largest value tried")
    passed = finding.value >= rule.number if rule.at_least else finding.value <= rule.number
    return Verdict(rule=rule.text, passed=passed, reason=f"{rule.name} is {amount}")
