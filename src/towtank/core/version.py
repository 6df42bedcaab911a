"""The build reads this too. Asking the installed package would cost every run the import of `email`."""

VERSION = "0.1.0"
