"""The region detector: a light decoder on frozen patch features."""
