"""The anonymizer: an invariant encoder, and a limit on what each released row can carry."""
