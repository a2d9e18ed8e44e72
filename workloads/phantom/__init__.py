"""The synthetic two-hospital cohort behind the demo and the tests."""

from workloads.phantom.folder import write_phantom

__all__ = ["write_phantom"]
