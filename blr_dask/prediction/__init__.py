"""A fitted model on other rows: predictions, scores and totals."""
