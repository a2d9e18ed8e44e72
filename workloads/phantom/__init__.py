"""The synthetic two-hospital cohort behind the demo and the tests."""
