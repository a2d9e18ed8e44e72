"""Searching over settings: the space, the objective, what to try next and what was learnt. No Ray."""
