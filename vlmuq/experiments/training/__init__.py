"""What the studies that train networks share: budgets, data, search and scoring."""
