"""Measure the gaps between groups' decisions, and build classifiers that keep them small.

`measures` holds the public metrics. `threshold` is the wrapper `FairThresholdClassifier`: `fitting`
cross-fits the user's model and the `membership` model of the groups, and `frontier` solves for the
rules. `network` is `FairClassifier`. Both classifiers select a rule, and report it, in `choice`.
"""
