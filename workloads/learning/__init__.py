"""The recipe, the network, the one training loop and the saved model."""
