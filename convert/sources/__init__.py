"""The inputs that can be converted. `origin` lists what was named, and `detection` picks the module that reads it."""
