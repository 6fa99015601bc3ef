"""Measure leakage: train fresh attackers to recover the groups from features."""
