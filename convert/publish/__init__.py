"""Where a dataset is written, and the commit that makes it appear whole."""
