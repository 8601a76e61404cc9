"""What all language models share, whichever library holds them: text, batches and scores."""
