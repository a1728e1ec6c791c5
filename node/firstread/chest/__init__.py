"""The chest pneumonia pipeline."""
