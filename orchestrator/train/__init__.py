"""Stages and scoring, on Ray Train."""
