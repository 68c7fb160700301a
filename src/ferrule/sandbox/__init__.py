"""The sandbox around commands: what they see, their environment and their network."""
