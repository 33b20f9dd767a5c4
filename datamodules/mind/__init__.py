"""MIND, the Microsoft News Dataset: which articles a user was shown, and which were clicked.

`variants` describes the editions. `news` and `behaviors` read one file each, and `logs` joins them. `prepare`
fits and encodes, `catalogue` numbers the articles of all splits, and `batches` gathers.
"""
