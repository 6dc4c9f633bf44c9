"""The contracts between the engine-independent layers and an engine."""
