"""What leaves a workspace: the model folder and labels."""
