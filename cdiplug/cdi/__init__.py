"""The Container Device Interface: names, specs, and the directories that hold them."""
