"""One module for each type of file: what its items are, and how to read them."""
