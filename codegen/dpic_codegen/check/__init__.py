"""Testing generated code: choosing inputs, and running it on them with its own toolchain."""
