"""What people read: the summary in words, the figures and the page. `panels/` has their parts."""
