"""Fair decisions from any model, and the account of a gap that both fair classifiers give."""
