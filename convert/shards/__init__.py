"""Cutting a source into shards, and writing them in threads, in processes or on Ray."""
