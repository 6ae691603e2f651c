"""Pattern mining: baskets, frequent itemsets, association rules and sequential patterns."""
