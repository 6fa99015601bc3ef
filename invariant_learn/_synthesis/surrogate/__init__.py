"""Sample synthetic rows from one pooled model, then assign them to people."""
