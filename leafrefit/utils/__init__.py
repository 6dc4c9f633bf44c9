"""Input validation, data frames, threads and other code independent of losses and models."""
