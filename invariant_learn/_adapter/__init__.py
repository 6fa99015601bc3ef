"""Adapt a fitted classifier to a new group from that group's own rows."""
