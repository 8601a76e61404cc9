"""What people read: figures, the summary, and the files in the output folder."""
