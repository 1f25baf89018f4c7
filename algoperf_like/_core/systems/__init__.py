"""What time to target leaves out: inference, energy, input, and how techniques interact."""
