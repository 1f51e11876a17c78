"""Jobs that chain several packages: a cohort, an experiment, the demo."""
