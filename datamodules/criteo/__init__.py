"""Criteo's click logs: a label, 13 counts and 26 hashed categories a row, in the order of time.

`reader` parses the files, and `logs` keeps the parsed chunks. `vocabulary` ranks their values, and `prepare`
fits and encodes. `binaries` reads other tools' files in place, and `export` writes them. `batches` gathers.
"""
