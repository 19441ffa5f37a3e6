"""The stages, one file to a family. `runtime.stage` says what a stage is."""
