"""What someone who browses a recording asks of it, on any engine. Views only lay these out."""
