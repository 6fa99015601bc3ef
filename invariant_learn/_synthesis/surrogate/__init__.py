"""Surrogate rows: drawn from what people have in common, and only then handed out."""
