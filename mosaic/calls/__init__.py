"""What adapters share to make one call: finding its chat, fitting its request, and calling its model."""
