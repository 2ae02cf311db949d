"""LLMDet and MM-Grounding-DINO, with memory prompts."""
