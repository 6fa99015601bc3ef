"""Adapt a fitted classifier or regressor to a new person, from that person's own rows.

`estimator` and `personal` hold the public classes. A classifier is adapted by `population` (a
Gaussian model of how people differ), `evidence` (scores from a person's rows) and `calibration`
(weights for those scores, learned on the `episodes` of held-out people). A regressor is adapted
by `process` (a Gaussian process of a person's residuals), which `residuals` fits and validates.
"""
