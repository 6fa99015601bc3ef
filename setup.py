"""Shim for tools that expect it; the metadata is in pyproject.toml."""

from setuptools import setup

setup()
