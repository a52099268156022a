"""Work on stored runtimes: own them, list them, read their files and rewind them."""
