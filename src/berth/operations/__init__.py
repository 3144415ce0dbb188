"""The table through which slow side effects run, and the ways to wait for them."""
