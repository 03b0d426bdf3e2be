"""The one row pipeline: derived columns, the filter, the split and missing values."""
