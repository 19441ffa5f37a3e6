"""What the user's functions depend on: their code, their files and their random generators."""
