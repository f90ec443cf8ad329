"""One function a command: the only place where the parts meet."""
