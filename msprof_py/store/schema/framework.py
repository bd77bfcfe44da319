"""The framework's operators, and the device work that they launched."""
