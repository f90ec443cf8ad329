"""Reading rule text, the form of a policy that people edit."""
