"""Layers and metrics of the reference models. They have a folder so that no file of a user's hides one."""
