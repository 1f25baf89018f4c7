"""What the command line and the Python interface both do: run, load, score and report."""
