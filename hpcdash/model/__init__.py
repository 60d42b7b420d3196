"""Immutable records and units that every layer shares."""
