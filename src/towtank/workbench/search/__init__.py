"""Running `audit`, `sweep` and `race` from the page, and acting on their findings."""
