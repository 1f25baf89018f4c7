"""Rules that make a gradient faster on a CPU, and change it by rounding alone."""
