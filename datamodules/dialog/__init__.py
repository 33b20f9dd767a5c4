"""Multi-turn dialogue: each turn is stored once, and an example is a turn with those before it.

`sources` finds the files. `daily`, `parallel` and `chat` read one format each into `Dialogues`, and `edges`
reads a user's graphs. `prepare` writes the store, with `tokens` and `overlap`. `examples` chooses and groups
the examples, and `batches` and `graphs` lay them out.
"""
