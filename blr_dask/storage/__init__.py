"""What is written: model versions, saved statistics, outputs and ingested tables."""
