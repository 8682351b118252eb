"""From what the user named to samples: `origin` lists it, `guess` finds a recipe, and `build` carries that out."""
