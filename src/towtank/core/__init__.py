"""The nouns that every other package shares. Standard library only."""
