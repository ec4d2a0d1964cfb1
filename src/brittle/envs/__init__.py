"""The user's environment, its compiled twin, and the bridge into compiled training."""
