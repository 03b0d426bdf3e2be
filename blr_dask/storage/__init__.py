"""What is written: model versions, saved statistics and prediction stores."""
