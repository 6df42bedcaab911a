# Two of these cases fail. Without ".tank" in its name, the file runs only when it is named.
agent: broken_team:desk
cases: cases.yaml
