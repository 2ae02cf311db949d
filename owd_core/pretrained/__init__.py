"""One small adapter per pretrained role."""
