"""`fl.audio`: sound files, and the features that speech models take."""
