"""Reading a table by a stated dialect, matching its cells to files, and typing its columns."""
