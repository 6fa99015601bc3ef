"""A cohort model with differential privacy for each person. docs/privacy.md has the proof.

A fit measures first, and then fits a Gaussian copula to the noisy measurements. Only
measurements.py and the functions of vectors.py that it calls see real rows.
"""
