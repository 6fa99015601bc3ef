"""What features still say of a group."""
