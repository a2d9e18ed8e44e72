"""What is computed. Nothing here needs Ray or MLflow."""
