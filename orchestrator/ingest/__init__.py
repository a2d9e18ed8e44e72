"""From files to a cohort, on Ray Data or, for few files, in child processes."""
