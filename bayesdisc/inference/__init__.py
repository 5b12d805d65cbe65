"""From whitened rows to weights, on bare arrays."""
