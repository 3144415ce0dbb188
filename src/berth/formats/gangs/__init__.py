"""What several systems share: `conventions` for naming gangs."""
