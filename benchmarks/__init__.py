"""Speed and memory, as ratios measured in one run. See docs/performance.md."""
