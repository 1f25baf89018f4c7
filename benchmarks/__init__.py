"""Measurements of speed, memory and soundness. Run each as `python -m benchmarks.NAME`."""
