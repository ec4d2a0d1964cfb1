"""Every option, declared once. The command line, --config, the Python signatures and docs/options.md follow from here.

A `...Settings` class holds what decides a run's figures, and is stored with them. A command's `...Options` class adds
its inputs and how it runs. Nothing here imports JAX.
"""

from brittle.settings.audit import PRESETS, AuditSettings, Preset, Study
from brittle.settings.byzantine import A2C_ROLLOUT, FALSE_ALARM_RATE, ByzantineSettings, Dose, dose_for
from brittle.settings.reproduce import ReproduceSettings
from brittle.settings.rules import SCALES, Headline, Rule, parse_rule, varied_fault
from brittle.settings.values import MOST_SIZE, MOST_STEPS, MOST_WATCHED

__all__ = [
    "A2C_ROLLOUT",
    "FALSE_ALARM_RATE",
    "MOST_SIZE",
    "MOST_STEPS",
    "MOST_WATCHED",
    "PRESETS",
    "SCALES",
    "AuditSettings",
    "ByzantineSettings",
    "Dose",
    "Headline",
    "Preset",
    "ReproduceSettings",
    "Rule",
    "Study",
    "dose_for",
    "parse_rule",
    "varied_fault",
]
