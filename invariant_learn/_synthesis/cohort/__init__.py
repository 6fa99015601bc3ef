"""`CohortSynthesizer`: synthetic people, each with a course over time.

`estimator` reads the table (`inputs`), sorts it (`ordering`) and fits `model.CohortModel`, which
samples in three steps:

1. `persons` draws candidate people: their constant columns and their `random_effects`.
2. `rows` draws each candidate's rows, one time after another on the study's `timeline`.
3. `matching` chooses the candidates who together have the real study's statistics.

The first two are each a sequence of regressions (`regression`, refined by `network`) on normal
scores (`variables`). `layout` turns the draws back into the table's own columns.
"""
