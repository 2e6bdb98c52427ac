"""The study of robust training: `score` tests the recipe, and `pilot` validates alternatives to it."""

SOURCES = {"trashnet": "trashnet", "daylight": "daylight", "tiles": "tiles/groups.csv"}  # under the data directory
