"""Correct a regressor for one person from their labelled rows, and bound its error."""
