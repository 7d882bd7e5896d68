"""TensorBoard, MLflow and Weights & Biases, which are each sent a run as it goes on."""
