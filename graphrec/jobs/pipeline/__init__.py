"""Multi-step jobs: the graphrec.toml pipeline and the demo."""
