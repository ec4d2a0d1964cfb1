"""Find out how your reinforcement-learning agent breaks."""
