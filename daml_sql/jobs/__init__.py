"""The steps of an acquisition that join the data, the algorithms and the store."""
