"""The frozen models run on photos, and the store of their results."""
