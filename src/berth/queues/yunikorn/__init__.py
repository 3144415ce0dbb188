"""YuniKorn's queue policy: its `order`, and its `preemption` by guarantees."""
