"""Any table of labelled text.

`rows` reads and holds out the rows, `numbers` and `labels` read their values, `prepare` fits and encodes, and
`batches` gathers. `variants` has the built-in corpora.
"""
