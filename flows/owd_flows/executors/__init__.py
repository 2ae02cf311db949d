"""Where stages run: as local processes or as Kubernetes Jobs."""
