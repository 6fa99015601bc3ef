"""Make a release, and attack any."""
