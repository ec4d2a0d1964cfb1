"""`--require` rules, judged on the headline findings and on the rows."""

from collections.abc import Mapping, Sequence

from brittle.report.words import UNITS
from brittle.runs.results import Finding, Row, Verdict, select
from brittle.settings import Rule


def _unmeasured(rule: Rule) -> Verdict:
    return Verdict(rule=rule.text, passed=False, reason=f"{rule.subject} could not be measured")


def _on_headline(rule: Rule, finding: Finding | None) -> Verdict:
    if finding is None or finding.value is None:
        return _unmeasured(rule)
    units = finding.units.removesuffix("s") if finding.value == 1 and "times" not in finding.units else finding.units
    amount = f"{finding.value:g} {units}".strip()
    if finding.above:
        passed = rule.at_least and rule.decisive_size <= finding.value
        return Verdict(rule=rule.text, passed=passed, reason=f"{rule.name} is above {amount}, the largest value tried")
    passed = finding.value >= rule.number if rule.at_least else finding.value <= rule.number
    return Verdict(rule=rule.text, passed=passed, reason=f"{rule.name} is {amount}")


def _cause(row: Row, rule: Rule) -> str:
    size = f"{rule.key} {row.get(rule.key, rule.size)} {UNITS.get(row.get('units', ''), '')}".strip()
    if "direction" in row:
        return f"{size}, with {row['feature_name']} reading {row['direction']}"
    if culprit := row.get("method") or row.get("feature_name"):
        return f"{size} ({culprit})"
    return size


def _on_return(rule: Rule, rows: Sequence[Row]) -> Verdict:
    own = select(rows, study=rule.study, metric="return")
    if rule.study == "faults":
        counted = select(own, fault=rule.key, size=rule.size)
    else:
        counted = (
            select(own, **{rule.key: rule.size}) if rule.size else own and select(rows, study="clean", metric="return")
        )
        # An attacker may use less than it is allowed, so a smaller attack that clearly breaks the rule counts too.
        smaller = [row for row in own if row.get(rule.key, rule.size) < rule.size and row["high"] is not None]
        counted += [row for row in smaller if row["high"] < rule.number and counted]
    if not counted:
        return _unmeasured(rule)
    row = min(counted, key=lambda row: (row["mean"], row.get("method") == "worst"))
    passed = row["mean"] >= rule.number if rule.at_least else row["mean"] <= rule.number
    return Verdict(rule=rule.text, passed=passed, reason=f"the return is {row['mean']:g} at {_cause(row, rule)}")


def verdict_on(rule: Rule, findings: Mapping[str, Finding], rows: Sequence[Row] = ()) -> Verdict:
    """`rows` are those of the studies that finished."""
    return _on_return(rule, rows) if rule.key else _on_headline(rule, findings.get(rule.name))
