"""The ways to lay a policy out as code: branches, tables, and the faster ones of C."""
