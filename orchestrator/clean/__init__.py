"""Deleting from a storage: what nothing needs, and one patient."""
