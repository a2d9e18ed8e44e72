"""`cxr tune`: a search on Ray Tune, each trial of which is a Ray Train run."""
