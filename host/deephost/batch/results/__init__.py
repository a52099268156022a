"""What a batch produces: a result for each task, the results file, and the summary."""
