"""Epoch order, the threaded loader and its counters."""
