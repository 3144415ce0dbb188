"""What several systems share: `conventions` for naming gangs, and `topology` keys."""
