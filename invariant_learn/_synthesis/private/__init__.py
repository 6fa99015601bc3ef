"""A cohort model with differential privacy for each person. docs/privacy.md has the proof."""
