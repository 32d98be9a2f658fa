"""The versioned container of model files and checkpoints, and atomic writing."""
