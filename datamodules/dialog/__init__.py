"""Multi-turn dialogue: each turn is stored once, and an example is a turn with those before it.

`daily`, `parallel` and `chat` read one format each into `Dialogues`, and `edges` reads a user's graphs.
`reading` chooses among them and tokenises, with `prompts` for records to predict on. `holdout` and `overlap`
keep held-out examples out of training. `vocabularies` learns the ids, and `prepare` writes the stores.
`examples` chooses and groups the examples, and `batches` and `graphs` lay them out.
"""
