"""An agent, an attack and seeds become episodes in real Gymnasium."""
