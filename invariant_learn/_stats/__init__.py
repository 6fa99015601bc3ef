"""Intervals, rates, clusters and attackers."""
