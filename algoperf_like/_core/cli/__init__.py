"""One module per command. The only code that reads flags or prints."""
