"""One trial: the compiled programs, the loop, the clock and checkpoints."""
