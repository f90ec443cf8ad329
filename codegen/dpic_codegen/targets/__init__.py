"""The table of targets, and the way from a policy to the text of one."""
