"""Random clusters under Volcano's and KAI's queues, and what the real schedulers make of them."""
