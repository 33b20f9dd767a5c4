"""One task for each corpus: the loss, metrics, optimiser and prediction columns that its models share."""
