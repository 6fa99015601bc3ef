"""Intervals, rates and attackers."""
