"""The state schema and its views, as SQL files."""
