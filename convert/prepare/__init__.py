"""From a source's values to the values that are stored: checks, resizing, the user's function and bad samples."""
