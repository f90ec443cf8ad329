"""The engines that prove or refute a claim, and the portfolio that runs them."""
