"""Many trials: experiments, workers and target setting."""
