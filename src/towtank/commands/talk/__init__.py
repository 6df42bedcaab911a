"""A conversation with the agent in which a person answers its calls, from the start or from a step of a trace."""
