"""Related items and substitutes, from the pair counts of baskets."""
