"""The driving, fighting and Pong tasks."""
