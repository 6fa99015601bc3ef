"""What may be released of a table: the values of each column, and the rules among columns.

The synthesizers learn a `schema.ReleaseSchema`, which encodes the real rows as floats and turns
drawn floats back into valid rows. The audit uses the same rules and the same test for names.
"""
