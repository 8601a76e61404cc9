"""Co-activation graphs: from an SAE's codes to edges, communities and metrics."""
