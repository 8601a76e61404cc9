"""All that knows a model. The core finds these through entry points, and never imports them."""
