"""An asset's outputs on their way through the gate, and its inputs."""
