"""Pure: classes, answer comparison, the sequential test and the next routing plan."""
