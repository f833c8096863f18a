"""What several stages need: budgets, tables, and rows and trees on the workers."""
