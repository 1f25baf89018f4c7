"""How much an input may hold or claim. Each limit lies far above real use: see docs/files.md."""

MAX_FILE_BYTES = 100_000_000  # of a file that is read whole. SQuAD's training set has 30 MB
MAX_TABLE_LINES = 2_000_000  # a training log of every step has under 300,000
MAX_NESTING = 50  # lists and objects within one another. Our own formats use under 10
MAX_DIGITS = 100  # of a whole number, so that each can become a float
MAX_TRIALS = 1_000_000  # in one experiment's plan
