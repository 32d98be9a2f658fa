"""Speed and memory: against peers, for sweeps, when streaming, and as the data grow."""
