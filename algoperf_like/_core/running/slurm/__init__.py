"""Sends a plan to Slurm as job arrays, through submitit, and follows them."""
