"""Talk and Fork: conversations with the agent, each in a process of its own, which outlive the tab."""
