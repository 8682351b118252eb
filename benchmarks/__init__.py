"""Speed and memory, as ratios between things that are measured in one run. Linux only."""
