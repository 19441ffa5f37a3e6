"""`Dataset`, and the stages that it chains."""
