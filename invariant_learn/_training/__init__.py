"""One skorch net that trains one model or a stack of them."""
