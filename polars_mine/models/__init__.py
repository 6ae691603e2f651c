"""Models: fitting, applying, saving and loading chains of steps."""
