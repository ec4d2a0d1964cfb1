"""Attacks on actions and on observations. The harness, not the attack, enforces budgets."""
