"""Training against worst-case perturbations of the weights or inputs."""
