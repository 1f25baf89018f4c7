"""The harness: from a request to trials, records, scores and a report."""
