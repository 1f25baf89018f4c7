"""The settings that modded-nanogpt's optimizer track published. They are no tuned baselines."""
