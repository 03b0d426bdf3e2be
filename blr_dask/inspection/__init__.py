"""What a fitted model says of its inputs: the importance of terms, their effects, and the groups of `per`."""
