"""What every estimator shares: saving, the commit of a fit, users' estimators, warnings."""
