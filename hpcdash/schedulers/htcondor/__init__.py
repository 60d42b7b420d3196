"""HTCondor 23 and later."""
