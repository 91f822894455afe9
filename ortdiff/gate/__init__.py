"""Options, configuration, waivers and baselines: which findings fail a run."""
