"""Where a source's bytes are: in folders, in archives or at URLs."""
