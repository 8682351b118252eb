"""What differs between two sets of samples, and what a dataset must become to equal its source."""
