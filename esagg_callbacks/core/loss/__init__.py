"""How margins are judged: links, losses, metrics and the labels they need."""
