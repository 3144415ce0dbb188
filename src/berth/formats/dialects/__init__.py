"""The queue objects of Volcano, KAI, the scheduler plugins and Koordinator, as `QueueObject`s."""
