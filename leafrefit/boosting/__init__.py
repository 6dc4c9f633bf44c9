"""The training loop that both engines share."""
