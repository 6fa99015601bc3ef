"""Rules that rows keep: their forms and texts, how they are found, and how they are enforced."""
