"""Text on its way in and out: users' files, templates, and values as safe text."""
