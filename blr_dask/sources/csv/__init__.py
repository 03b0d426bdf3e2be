"""CSV files: bytes (`copies`), layout (`dialect`), cells (`query`), types (`scan`), rows (`reader`)."""
