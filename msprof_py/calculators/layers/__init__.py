"""Places each kernel in the model: its pass, its layer and its block.

`roles` gives each kernel a letter. `passes` and `structure` read a step's letters as a regular language, once for each
distinct sequence. What the host's spans say, which `evidence` reads, goes before that.
"""
