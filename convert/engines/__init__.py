"""Ways to run shard tasks: in this process, in worker processes, or on Ray. Each yields receipts as they come."""
