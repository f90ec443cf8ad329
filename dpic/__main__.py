"""`python -m dpic`."""

from dpic.cli.main import main

if __name__ == "__main__":
    main()
