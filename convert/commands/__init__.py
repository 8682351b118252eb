"""The commands other than convert."""
