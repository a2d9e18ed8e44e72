"""Metrics with their uncertainty, calibration, localisation and paired tests."""
