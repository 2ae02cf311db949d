"""The training loop, with its dataset, augmentation and optimiser."""
