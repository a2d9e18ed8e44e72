"""From files to a cohort, on Ray Data."""
