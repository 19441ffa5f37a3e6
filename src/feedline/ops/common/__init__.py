"""What the families of ops share: shape checks, broadcasting, and ways to run on ragged rows."""
