"""What `per` adds to the fit loop: which group a row is in, and the solve of many groups on the workers."""
