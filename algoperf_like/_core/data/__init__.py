"""Data sets that do not ship with the package: getting, preparing, checking and reading them."""
