"""A terminal dashboard for jobs on HPC clusters."""

__version__ = "0.1.0"
