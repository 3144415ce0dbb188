"""What a person's file may get wrong: its `kinds`, its values (`wellformed`), its `spelling`."""
