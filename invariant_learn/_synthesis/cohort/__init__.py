"""Invented people, each with a course over time."""
