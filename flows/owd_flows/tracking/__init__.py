"""MLflow: runs, the registry, promotion and serving."""
