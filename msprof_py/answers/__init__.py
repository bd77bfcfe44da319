"""What the commands return: figures from `results`, with the advisor's findings."""
