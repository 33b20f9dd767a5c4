"""Language-model corpora: each split is one long run of tokens, with the ends of its documents.

`variants` describes the corpora. `reader` cuts their files into segments, `parts` turns those into tokens,
`holdout` shares them among the splits, and `prepare` learns the vocabulary and writes the stores. `streams`
and `batches` lay the tokens out in rows.
"""
