"""Arrays with named dimensions, as rows."""
