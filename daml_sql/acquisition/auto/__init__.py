"""`auto`: learns from the whole labelled pool which rows would teach the user's model most. See docs/auto.md."""
