"""From records to times, profiles, scores and intervals. Pure, and without JAX."""
